/* Runs in whichever process holds the store's lock: the keeper, or with no pool a command. */
#include "keeper/ledger.h"

#include "jobs/log_files.h"
#include "keeper/schema.h"
#include "keeper/store.h"
#include "shared/clock.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

enum { FIRST_RETRY_MS = 1000, LONGEST_RETRY_MS = 60000 };

struct end {
    uint64_t id;
    enum tp_outcome outcome;
};

void (*ledger_on_end)(uint64_t id, enum tp_outcome outcome);
bool ledger_may_have_ready = true;

/* The jobs that this transaction has ended, and how many of those have been passed on. */
static struct buffer ends;
static size_t passed_on;

bool ledger_read(uint64_t id, struct job *job)
{
    sqlite3_stmt *row =
        QUERY("SELECT token, claim, state, coalesce(slot, -1), retries, retries_used, attempts,"
              " caller_ran, cancel_asked FROM jobs WHERE id = ?",
              SQL_INT(id));
    if (!store_next(row))
        return false;
    *job = (struct job){
        .id = id,
        .token = (uint64_t)sqlite3_column_int64(row, 0),
        .claim = (uint64_t)sqlite3_column_int64(row, 1),
        .state = sqlite3_column_int(row, 2),
        .slot = sqlite3_column_int64(row, 3),
        .retries = (uint32_t)sqlite3_column_int(row, 4),
        .retries_used = (uint32_t)sqlite3_column_int(row, 5),
        .attempts = (uint32_t)sqlite3_column_int(row, 6),
        .caller_ran = sqlite3_column_int(row, 7),
        .cancel_asked = sqlite3_column_int(row, 8),
    };
    sqlite3_reset(row);
    return true;
}

pid_t caller_of(int dir, uint64_t token)
{
    /* Never closed, since that would drop this process's own lock, if it is such a submitter. */
    static int callers = -1;
    struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)token, .l_len = 1};
    if (callers < 0)
        callers = openat(dir, CALLERS_FILE, O_RDONLY | O_CLOEXEC);
    return fcntl(callers, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : -1;
}

void ledger_begin(void)
{
    ends.length = passed_on = 0;
    store_begin();
}

static struct end end_at(size_t i)
{
    return ((const struct end *)ends.at)[i];
}

int ledger_commit(void)
{
    int rc = store_commit();
    for (size_t i = 0; rc == 0 && ledger_on_end && i < ends.length / sizeof(struct end); i++)
        ledger_on_end(end_at(i).id, end_at(i).outcome);
    return rc;
}

uint64_t ledger_next_id(void)
{
    return (uint64_t)SQL("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'") + 1;
}

static void write_end(uint64_t id, enum tp_outcome outcome, int code, int signal, const char *reason)
{
    SQL("UPDATE jobs SET state = ?, code = ?, signal = ?, reason = ?, ended = ?, slot = NULL, claim = NULL,"
        " ready_at = NULL WHERE id = ?",
        SQL_INT(outcome), SQL_INT(code), SQL_INT(signal), SQL_STRING(reason), SQL_INT(unix_ms()),
        SQL_INT(id));
    buffer_add(&ends, &(struct end){id, outcome}, sizeof(struct end));
}

static void cancel_for_need(uint64_t id, uint64_t needed, const char *what_happened)
{
    char reason[128];
    snprintf(reason, sizeof reason, "it was to run after job %" PRIu64 ", which %s%s", needed,
             what_happened ? "ended as " : "was not ok and has been cleaned",
             what_happened ? what_happened : "");
    write_end(id, TP_CANCELLED, 0, 0, reason);
}

static void release_if_unneeding(uint64_t id)
{
    ledger_may_have_ready = true;
    SQL("UPDATE jobs SET ready_at = 0 WHERE id = ?1 AND state = " STATE_WAITING " AND ready_at IS NULL"
        " AND NOT EXISTS (SELECT 1 FROM needs WHERE job = ?1)",
        SQL_INT(id));
}

/* A loop over a growing list, since a chain of jobs can be longer than any stack. */
static void pass_ends_on(void)
{
    struct buffer waiting = {0};
    for (; passed_on < ends.length / sizeof(struct end); passed_on++) {
        struct end end = end_at(passed_on);
        waiting.length = 0;
        store_collect_ids(QUERY("SELECT job FROM needs WHERE needed = ?", SQL_INT(end.id)), &waiting);
        if (waiting.length && end.outcome == TP_OK)
            SQL("DELETE FROM needs WHERE needed = ?", SQL_INT(end.id));
        for (size_t i = 0; i < id_count(bytes_of(waiting)); i++) {
            struct job job;
            if (!ledger_read(id_at(bytes_of(waiting), i), &job) || job.state != JOB_WAITING)
                continue;
            if (end.outcome == TP_OK)
                release_if_unneeding(job.id);
            else
                cancel_for_need(job.id, end.id, state_name((int)end.outcome));
        }
    }
    buffer_free(&waiting);
}

void ledger_end(uint64_t id, enum tp_outcome outcome, int code, int signal, const char *reason)
{
    write_end(id, outcome, code, signal, reason);
    pass_ends_on();
}

/* For a job that has just begun to wait. */
static void review_needs(uint64_t id)
{
    struct job needed;
    uint64_t bad = (uint64_t)SQL("SELECT needed FROM needs LEFT JOIN jobs ON jobs.id = needed"
                                 " WHERE job = ? AND (state IS NULL OR " HAS_ENDED ") LIMIT 1",
                                 SQL_INT(id));
    if (!bad) {
        release_if_unneeding(id);
        return;
    }
    cancel_for_need(id, bad, ledger_read(bad, &needed) ? state_name(needed.state) : NULL);
    pass_ends_on();
}

static int64_t intern_environment(struct bytes variables)
{
    uint64_t hash = 14695981039346656037U;
    for (size_t i = 0; i < variables.length; i++)
        hash = (hash ^ (unsigned char)variables.at[i]) * 1099511628211U;
    int64_t id = SQL("SELECT id FROM environments WHERE hash = ? AND variables = ?", SQL_INT(hash),
                     SQL_BYTES(variables));
    return id ? id
              : SQL("INSERT INTO environments (hash, variables) VALUES (?, ?) RETURNING id", SQL_INT(hash),
                    SQL_BYTES(variables));
}

void ledger_insert(uint64_t id, const struct submission *submission, uint64_t token, int state, int64_t slot)
{
    const struct command *command = &submission->command;
    int64_t environment = intern_environment(command->environment);
    SQL("INSERT INTO jobs (id, state, slot, token, timeout_ms, retries, submitted, label, unique_key,"
        " environment, umask, cwd, argv) VALUES (?, ?, nullif(?, -1), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        SQL_INT(id), SQL_INT(state), SQL_INT(slot), SQL_INT(token), SQL_INT(submission->timeout_ms),
        SQL_INT(submission->retries), SQL_INT(unix_ms()), SQL_STRING(submission->label),
        SQL_STRING(submission->unique_key), SQL_INT(environment), SQL_INT(command->umask),
        SQL_BYTES(command->cwd), SQL_BYTES(command->argv));
    for (size_t i = 0; i < id_count(submission->after); i++)
        SQL("INSERT OR IGNORE INTO needs SELECT ?, id FROM jobs WHERE id = ? AND state <> " STATE_OK,
            SQL_INT(id), SQL_INT(id_at(submission->after, i)));
    if (state == JOB_WAITING)
        review_needs(id);
}

void ledger_start(uint64_t id, uint64_t claim, bool by_caller)
{
    SQL("UPDATE jobs SET state = " STATE_RUNNING
        ", claim = ?, caller_ran = ?, attempts = attempts + 1, started = ?, reason = NULL"
        " WHERE id = ?",
        SQL_INT(claim), SQL_INT(by_caller), SQL_INT(unix_ms()), SQL_INT(id));
}

void ledger_end_attempt(const struct job *job, enum tp_outcome outcome, int code, int signal,
                        const char *reason)
{
    bool went_wrong = outcome == TP_FAILED || outcome == TP_CRASHED || outcome == TP_TIMEOUT;
    /* Its worker can die, or its time run out, before the keeper has heard of its start. */
    if (went_wrong && job->state == JOB_QUEUED)
        ledger_start(job->id, 0, false);
    if (!went_wrong || job->retries_used >= job->retries || job->cancel_asked) {
        ledger_end(job->id, outcome, code, signal, reason);
        return;
    }
    char why[REASON_BYTES + 128];
    uint64_t delay_ms = MIN((uint64_t)FIRST_RETRY_MS << MIN(job->retries_used, 16), LONGEST_RETRY_MS);
    snprintf(why, sizeof why, "it will be tried again; the last attempt ended as %s",
             describe_outcome((int)outcome, code, signal, reason));
    ledger_may_have_ready = true;
    SQL("UPDATE jobs SET state = " STATE_WAITING
        ", ready_at = ?, reason = ?, retries_used = retries_used + 1, slot = NULL WHERE id = ?",
        SQL_INT(tp_now() / TP_NS_PER_MS + 1 + delay_ms), SQL_STRING(why), SQL_INT(job->id));
}

void ledger_conclude(uint64_t id, enum tp_outcome outcome, const struct ending *ending)
{
    struct job job;
    bool is_natural = outcome <= TP_CRASHED;
    if (ledger_read(id, &job) && job.state == JOB_RUNNING && job.caller_ran)
        ledger_end_attempt(&job, outcome, is_natural ? ending->code : 0, is_natural ? ending->signal : 0,
                           ending->reason[0] ? ending->reason : NULL);
}

void ledger_retry(struct bytes ids)
{
    struct job job;
    /* In id order, so that a job finds those that it needs waiting again too. */
    for (size_t i = 0; i < id_count(ids); i++) {
        if (!ledger_read(id_at(ids, i), &job) || !state_has_ended(job.state))
            continue;
        SQL("UPDATE jobs SET state = " STATE_WAITING
            ", retries_used = 0, cancel_asked = 0, reported = 0, caller_ran = 0, code = NULL,"
            " signal = NULL, reason = NULL, started = NULL, ended = NULL WHERE id = ?",
            SQL_INT(job.id));
        review_needs(job.id);
    }
}

void ledger_forget(int dir, struct bytes ids)
{
    struct job job;
    char path[LOG_PATH_BYTES];
    for (size_t i = 0; i < id_count(ids); i++) {
        if (!ledger_read(id_at(ids, i), &job) || !state_has_ended(job.state))
            continue;
        /* The files first: on a full disk that makes room, and a death leaves none that no record names. */
        for (uint32_t attempt = 1; attempt <= job.attempts; attempt++)
            for (enum stream stream = 0; stream < STREAMS; stream++)
                unlinkat(dir, log_path(job.id, attempt, stream, path), 0);
        SQL("DELETE FROM needs WHERE job = ?", SQL_INT(job.id));
        SQL("DELETE FROM jobs WHERE id = ?", SQL_INT(job.id));
    }
    if (ids.length == 0)
        SQL("DELETE FROM environments WHERE id NOT IN (SELECT DISTINCT environment FROM jobs)");
}

void ledger_mark_reported(struct bytes ids, bool has_keeper)
{
    for (size_t i = 0; i < id_count(ids); i++)
        SQL("UPDATE jobs SET reported = 1 WHERE id = ? AND (" HAS_ENDED " OR (state = " STATE_RUNNING
            " AND NOT ?))",
            SQL_INT(id_at(ids, i)), SQL_INT(has_keeper));
}
