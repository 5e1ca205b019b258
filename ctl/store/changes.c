/* The changes that a job's record goes through. Runs in whichever process holds the store's lock. */
#include "store/sql.h"

#include "jobs/log_files.h"
#include "os/clock.h"

#include <inttypes.h>
#include <unistd.h>

enum { FIRST_RETRY_MS = 1000, LONGEST_RETRY_MS = 60000 };

bool store_may_have_ready = true, store_may_have_unsettled = true;

/* Lines up the next job above `after` that was to run after `needed`. */
static void line_up_dependant(uint64_t needed, enum tp_outcome outcome, uint64_t after)
{
    uint64_t next =
        (uint64_t)SQL("SELECT min(job) FROM needs WHERE needed = ? AND job > ?", SQL_INT(needed), SQL_INT(after));
    if (!next)
        return;
    SQL("INSERT INTO unsettled (needed, outcome, job) VALUES (?, ?, ?)", SQL_INT(needed), SQL_INT(outcome),
        SQL_INT(next));
    store_may_have_unsettled = true;
}

static void write_end(uint64_t id, enum tp_outcome outcome, int code, int signal, const char *reason)
{
    SQL("UPDATE jobs SET state = ?, code = ?, signal = ?, reason = ?, ended = ?, slot = NULL, claim = NULL,"
        " waits_for = NULL WHERE id = ?",
        SQL_INT(outcome), SQL_INT(code), SQL_INT(signal), sql_string(reason), SQL_INT(unix_ms()),
        SQL_INT(id));
    announce_after_commit(id, outcome);
    line_up_dependant(id, outcome, 0);
}

static void cancel_for_need(uint64_t id, uint64_t needed, const char *what_happened)
{
    char reason[128];
    snprintf(reason, sizeof reason, "it was to run after job %" PRIu64 ", which %s%s", needed,
             what_happened ? "ended as " : "was not ok and has been cleaned",
             what_happened ? what_happened : "");
    write_end(id, TP_CANCELLED, 0, 0, reason);
}

static void release_if_needs_are_met(uint64_t id)
{
    store_may_have_ready = true;
    SQL("UPDATE jobs SET waits_for = 0 WHERE id = ?1 AND state = " STATE_WAITING " AND waits_for IS NULL"
        " AND NOT EXISTS (SELECT 1 FROM needs WHERE job = ?1)",
        SQL_INT(id));
}

static void settle(uint64_t id, uint64_t needed, enum tp_outcome outcome)
{
    struct job job;
    line_up_dependant(needed, outcome, id);
    if (outcome == TP_OK) {
        SQL("DELETE FROM needs WHERE job = ? AND needed = ?", SQL_INT(id), SQL_INT(needed));
        release_if_needs_are_met(id);
    } else if (store_read_job(id, &job) && job.state == JOB_WAITING) {
        cancel_for_need(id, needed, state_name((int)outcome));
    }
}

bool store_settle_dependants(void)
{
    while (store_may_have_unsettled) {
        sqlite3_stmt *row = QUERY("SELECT turn, job, needed, outcome FROM unsettled ORDER BY turn LIMIT 1");
        store_may_have_unsettled = sql_next(row);
        if (!store_may_have_unsettled)
            break;
        int64_t turn = sqlite3_column_int64(row, 0), job = sqlite3_column_int64(row, 1),
                needed = sqlite3_column_int64(row, 2), outcome = sqlite3_column_int64(row, 3);
        sqlite3_reset(row);
        if (!store_take_step())
            return false;
        SQL("DELETE FROM unsettled WHERE turn = ?", SQL_INT(turn));
        settle((uint64_t)job, (uint64_t)needed, (enum tp_outcome)outcome);
    }
    return true;
}

void store_end(uint64_t id, enum tp_outcome outcome, int code, int signal, const char *reason)
{
    write_end(id, outcome, code, signal, reason);
    store_settle_dependants();
}

/* Cancels a newly waiting job if one in its --after ended badly, or makes it ready if all are ok. */
static void check_needs(uint64_t id)
{
    struct job needed;
    uint64_t bad = (uint64_t)SQL("SELECT needed FROM needs LEFT JOIN jobs ON jobs.id = needed"
                                 " WHERE job = ? AND (state IS NULL OR " HAS_ENDED ") LIMIT 1",
                                 SQL_INT(id));
    if (!bad) {
        release_if_needs_are_met(id);
        return;
    }
    cancel_for_need(id, bad, store_read_job(bad, &needed) ? state_name(needed.state) : NULL);
    store_settle_dependants();
}

static int64_t intern_environment(struct bytes variables, struct bytes limits)
{
    uint64_t hash = 14695981039346656037U;
    for (size_t i = 0; i < variables.length; i++)
        hash = (hash ^ (unsigned char)variables.at[i]) * 1099511628211U;
    int64_t id = SQL("SELECT id FROM environments WHERE hash = ? AND variables = ? AND limits = ?",
                     SQL_INT(hash), SQL_BYTES(variables), SQL_BYTES(limits));
    return id ? id
              : SQL("INSERT INTO environments (hash, variables, limits) VALUES (?, ?, ?) RETURNING id",
                    SQL_INT(hash), SQL_BYTES(variables), SQL_BYTES(limits));
}

#define sql_count SQL_INT
#define sql_duration SQL_INT
#define sql_flag SQL_INT
#define sql_level SQL_INT
#define sql_positive SQL_INT
#define sql_size SQL_INT
#define sql_time SQL_INT
#define sql_ids SQL_BYTES
#define sql_name sql_string
#define sql_needs sql_string

void store_add(uint64_t id, const struct submission *submission, uint64_t token, int state, int64_t slot)
{
    const struct command *command = &submission->command;
    int64_t environment = intern_environment(command->environment, command->limits);
#define PLACEHOLDER(...) ", ?"
#define VALUE(field, option, value, kind, ...) , sql_##kind(submission->options.field)
    SQL("INSERT INTO jobs (id, state, slot, token, submitted, environment, umask, cwd, argv" OPTION_COLUMNS
        ")"
        " VALUES (?, ?, nullif(?, -1), ?, ?, ?, ?, ?, ?" JOB_OPTIONS(PLACEHOLDER) ")",
        SQL_INT(id), SQL_INT(state), SQL_INT(slot), SQL_INT(token), SQL_INT(unix_ms()), SQL_INT(environment),
        SQL_INT(command->umask), SQL_BYTES(command->cwd),
        SQL_BYTES(command->argv) JOB_OPTIONS(VALUE));
    FOR_EACH_ID (needed, submission->options.after)
        SQL("INSERT OR IGNORE INTO needs SELECT ?, id FROM jobs WHERE id = ? AND state <> " STATE_OK,
            SQL_INT(id), SQL_INT(needed));
    if (state == JOB_WAITING)
        check_needs(id);
}

void store_enqueue(uint64_t id, int64_t slot)
{
    SQL("UPDATE jobs SET state = " STATE_QUEUED ", slot = nullif(?1, -1), waits_for = NULL,"
        " started = iif(?1 = -1, NULL, started) WHERE id = ?2",
        SQL_INT(slot), SQL_INT(id));
}

void store_requeue(uint64_t id)
{
    store_may_have_ready = true;
    SQL("UPDATE jobs SET state = " STATE_WAITING ", waits_for = 0, slot = NULL WHERE id = ?", SQL_INT(id));
}

bool store_end_delay(uint64_t time)
{
    uint64_t id = (uint64_t)SQL("SELECT id FROM jobs WHERE " IS_WAITING " AND waits_for BETWEEN 1 AND ? LIMIT 1",
                                SQL_INT(time / TP_NS_PER_MS));
    if (id)
        store_requeue(id);
    return id;
}

void store_ask_cancel(uint64_t id)
{
    SQL("UPDATE jobs SET cancel_asked = 1 WHERE id = ? AND " IS_UNFINISHED, SQL_INT(id));
}

void store_start(uint64_t id, uint64_t claim, bool by_caller)
{
    char path[LOG_PATH_BYTES];
    uint32_t attempt = (uint32_t)SQL("SELECT attempts + 1 FROM jobs WHERE id = ?", SQL_INT(id));
    SQL("UPDATE jobs SET state = " STATE_RUNNING
        ", claim = ?, caller_ran = ?, attempts = ?, started = ?, reason = NULL"
        " WHERE id = ?",
        SQL_INT(claim), SQL_INT(by_caller), SQL_INT(attempt), SQL_INT(unix_ms()), SQL_INT(id));
    /* A store that was removed, or that lost its last commits, has left logs under these names. */
    for (enum stream stream = 0; stream < STREAMS; stream++)
        unlinkat(store_dir(), log_path(id, attempt, stream, path), 0);
}

void store_end_attempt(const struct job *job, enum tp_outcome outcome, int code, int signal,
                       const char *reason)
{
    bool went_wrong = outcome == TP_FAILED || outcome == TP_CRASHED || outcome == TP_TIMEOUT;
    /* Its worker can die, or its time run out, before the keeper has heard of its start. */
    if (went_wrong && job->state == JOB_QUEUED)
        store_start(job->id, 0, false);
    if (!went_wrong || job->retries_used >= job->retries || job->cancel_asked) {
        store_end(job->id, outcome, code, signal, reason);
        return;
    }
    char why[REASON_BYTES + 128];
    uint64_t delay_ms = MIN((uint64_t)FIRST_RETRY_MS << MIN(job->retries_used, 16), LONGEST_RETRY_MS);
    snprintf(why, sizeof why, "it will be tried again; the last attempt ended as %s",
             describe_outcome((int)outcome, code, signal, reason));
    store_may_have_ready = true;
    SQL("UPDATE jobs SET state = " STATE_WAITING
        ", waits_for = ?, reason = ?, retries_used = retries_used + 1, slot = NULL WHERE id = ?",
        SQL_INT(tp_now() / TP_NS_PER_MS + 1 + delay_ms), sql_string(why), SQL_INT(job->id));
}

void store_end_caller_attempt(uint64_t id, enum tp_outcome outcome, const struct ending *ending)
{
    struct job job;
    bool is_natural = outcome <= TP_CRASHED;
    if (store_read_job(id, &job) && job.state == JOB_RUNNING && job.caller_ran)
        store_end_attempt(&job, outcome, is_natural ? ending->code : 0, is_natural ? ending->signal : 0,
                          ending->reason[0] ? ending->reason : NULL);
}

static uint64_t holder_of_key(uint64_t id)
{
    return (uint64_t)SQL("SELECT id FROM jobs WHERE unique_key = (SELECT unique_key FROM jobs WHERE id = ?)"
                         " AND " IS_UNFINISHED " ORDER BY id LIMIT 1",
                         SQL_INT(id));
}

uint64_t store_retry(uint64_t id)
{
    uint64_t holder = holder_of_key(id);
    if (holder)
        return holder;
    SQL("UPDATE jobs SET state = " STATE_WAITING
        ", retries_used = 0, cancel_asked = 0, reported = 0, caller_ran = 0, code = NULL,"
        " signal = NULL, reason = NULL, started = NULL, ended = NULL WHERE id = ?",
        SQL_INT(id));
    check_needs(id);
    return 0;
}

void store_forget(uint64_t id)
{
    int64_t environment = SQL("SELECT environment FROM jobs WHERE id = ?", SQL_INT(id));
    store_keep_submit_receipt(id);
    SQL("DELETE FROM needs WHERE job = ?", SQL_INT(id));
    SQL("DELETE FROM jobs WHERE id = ?", SQL_INT(id));
    SQL("DELETE FROM environments WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM jobs WHERE environment = ?1)",
        SQL_INT(environment));
}

void store_mark_reported(uint64_t id, bool has_keeper)
{
    SQL("UPDATE jobs SET reported = 1 WHERE id = ? AND (" HAS_ENDED " OR (state = " STATE_RUNNING " AND NOT ?))",
        SQL_INT(id), SQL_INT(has_keeper));
}
