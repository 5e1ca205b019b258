/* The changes that a job's record goes through. Runs in whichever process holds the store's lock. */
#include "store/sql.h"

#include "jobs/log_files.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { FIRST_RETRY_MS = 1000, LONGEST_RETRY_MS = 60000 };

#define LINE_UP(now) "waits_for = iif(not_before > " now ", " FOR_TIME ", " FOR_TURN ")"

/* A job with no scheduling option that comes back joins the back of the queue, and gets its turn then. */
#define TURN_AFRESH "turn = iif(" IS_PLAIN ", NULL, " OWN_TURN ")"

bool store_may_have_ready = true, store_may_have_unsettled = true;

/* Lines up the next job above `after` that was to run after `needed`. */
static void line_up_dependant(uint64_t needed, enum tp_outcome outcome, uint64_t after)
{
    uint64_t next = (uint64_t)SQL("SELECT min(job) FROM needs WHERE needed = ? AND job > ?", SQL_INT(needed),
                                  SQL_INT(after));
    if (!next)
        return;
    SQL("INSERT INTO unsettled (needed, outcome, job) VALUES (?, ?, ?)", SQL_INT(needed), SQL_INT(outcome),
        SQL_INT(next));
    store_may_have_unsettled = true;
}

static void delete_job(uint64_t id)
{
    int64_t environment = SQL("SELECT environment FROM jobs WHERE id = ?", SQL_INT(id));
    SQL("DELETE FROM needs WHERE job = ?", SQL_INT(id));
    SQL("DELETE FROM jobs WHERE id = ?", SQL_INT(id));
    SQL("DELETE FROM environments WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM jobs WHERE environment = ?1)",
        SQL_INT(environment));
}

static void write_end(uint64_t id, enum tp_outcome outcome, int code, int signal, const char *reason)
{
    release_shares(id);
    if (is_run(id)) {
        delete_job(id);
        return;
    }
    SQL("UPDATE jobs SET state = ?, code = ?, signal = ?, reason = ?, ended = ?, slot = NULL,"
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
    SQL("UPDATE jobs SET " LINE_UP("?2") " WHERE id = ?1 AND state = " STATE_WAITING " AND waits_for IS NULL"
                                         " AND NOT EXISTS (SELECT 1 FROM needs WHERE job = ?1)",
        SQL_INT(id), SQL_INT(unix_ms()));
}

static void settle(uint64_t id, uint64_t needed, enum tp_outcome outcome)
{
    struct job job;
    line_up_dependant(needed, outcome, id);
    if (outcome == TP_OK ||
        SQL("SELECT takes_any FROM needs WHERE job = ? AND needed = ?", SQL_INT(id), SQL_INT(needed))) {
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
    SQL("DELETE FROM needs WHERE job = ? AND takes_any"
        " AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = needed AND " IS_UNFINISHED ")",
        SQL_INT(id));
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

/* The names of all that it needs. Valid until the next call. */
static struct bytes line_for(const struct job_options *options)
{
    static struct buffer line;
    struct amounts needs;
    parse_needs(options->needs, options->gpu_count, &needs);
    line.length = 0;
    for (size_t i = 0; i < needs.count; i++)
        buffer_add_string(&line, needs.at[i].name);
    return bytes_of(line);
}

/* Behind every job and run so far, and before the next job. */
static int64_t last_turn(void)
{
    return SQL(
        "SELECT max(? << 20, coalesce((SELECT max(turn) FROM jobs NOT INDEXED WHERE id < 0), 0), coalesce("
        "(SELECT max(turn) FROM jobs INDEXED BY queued_jobs WHERE state = " STATE_QUEUED
        " AND priority = 0), 0)) + 1",
        SQL_INT(store_next_id() - 1));
}

void store_add(uint64_t id, const struct submission *submission, uint64_t token, int state, int64_t slot)
{
    const struct command *command = &submission->command;
    const struct job_options *options = &submission->options;
    int64_t environment = intern_environment(command->environment, command->limits);
    struct bytes line = line_for(options);
#define PLACEHOLDER(...) ", ?"
#define VALUE(field, option, value, kind, ...) , sql_##kind(options->field)
    SQL("INSERT INTO jobs (id, state, slot, token, submitted, turn, line, environment, umask, cwd, "
        "argv" OPTION_COLUMNS
        ") VALUES (?, ?, nullif(?, -1), ?, ?, ?, ?, ?, ?, ?, ?" JOB_OPTIONS(PLACEHOLDER) ")",
        SQL_INT(id), SQL_INT(state), SQL_INT(slot), SQL_INT(token), SQL_INT(unix_ms()),
        SQL_INT(is_run(id) ? last_turn() : (int64_t)(id << 20)), SQL_BYTES(line), SQL_INT(environment),
        SQL_INT(command->umask), SQL_BYTES(command->cwd), SQL_BYTES(command->argv) JOB_OPTIONS(VALUE));
    if (state != JOB_WAITING) {
        if (line.length)
            take_shares(id);
        return;
    }
    FOR_EACH_ID (needed, options->after)
        SQL("INSERT OR IGNORE INTO needs SELECT ?, id, false FROM jobs WHERE id = ? AND state <> " STATE_OK,
            SQL_INT(id), SQL_INT(needed));
    FOR_EACH_ID (needed, options->after_any)
        SQL("INSERT OR IGNORE INTO needs VALUES (?, ?, true)", SQL_INT(id), SQL_INT(needed));
    if (options->after.length && !options->after_any.length && !options->not_before)
        SQL("UPDATE jobs SET " TURN_AFRESH " WHERE id = ?", SQL_INT(id));
    check_needs(id);
}

void store_enqueue(uint64_t id, int64_t slot)
{
    bool has_turn = SQL("SELECT turn IS NOT NULL FROM jobs WHERE id = ?", SQL_INT(id));
    SQL("UPDATE jobs SET state = " STATE_QUEUED ", slot = nullif(?1, -1), waits_for = NULL,"
        " started = iif(?1 = -1, NULL, started), turn = coalesce(turn, ?3) WHERE id = ?2",
        SQL_INT(slot), SQL_INT(id), SQL_INT(has_turn ? 0 : last_turn()));
    take_shares(id);
}

void store_requeue(uint64_t id)
{
    store_may_have_ready = true;
    release_shares(id);
    SQL("UPDATE jobs SET state = " STATE_WAITING ", " LINE_UP("?") ", slot = NULL,"
                                                                   " turn = iif(id > 0, " OWN_TURN
                                                                   ", turn) WHERE id = ?",
        SQL_INT(unix_ms()), SQL_INT(id));
}

void store_note_cost(uint64_t id, const struct ending *ending)
{
    if (ending->max_rss_bytes)
        SQL("UPDATE jobs SET cpu_ms = ?, max_rss_bytes = ? WHERE id = ?", SQL_INT(ending->cpu_ms),
            SQL_INT(ending->max_rss_bytes), SQL_INT(id));
}

void store_ask_cancel(uint64_t id)
{
    SQL("UPDATE jobs SET cancel_asked = 1 WHERE id = ? AND " IS_UNFINISHED, SQL_INT(id));
}

void store_start(uint64_t id, bool by_caller)
{
    char path[LOG_PATH_BYTES];
    uint32_t attempt = (uint32_t)SQL("SELECT attempts + 1 FROM jobs WHERE id = ?", SQL_INT(id));
    SQL("UPDATE jobs SET state = " STATE_RUNNING
        ", caller_ran = ?, attempts = ?, started = ?, reason = NULL, lacked = 0,"
        " cpu_ms = NULL, max_rss_bytes = NULL"
        " WHERE id = ?",
        SQL_INT(by_caller), SQL_INT(attempt), SQL_INT(unix_ms()), SQL_INT(id));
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
        store_start(job->id, false);
    if (!went_wrong || job->retries_used >= job->retries || job->cancel_asked) {
        store_end(job->id, outcome, code, signal, reason);
        return;
    }
    char why[REASON_BYTES + 128];
    uint64_t delay_ms = MIN((uint64_t)FIRST_RETRY_MS << MIN(job->retries_used, 16), LONGEST_RETRY_MS);
    snprintf(why, sizeof why, "it will be tried again; the last attempt ended as %s",
             describe_outcome((int)outcome, code, signal, reason));
    store_may_have_ready = true;
    release_shares(job->id);
    SQL("UPDATE jobs SET state = " STATE_WAITING ", waits_for = " FOR_TIME ", not_before = ?, reason = ?,"
        " retries_used = retries_used + 1, slot = NULL, " TURN_AFRESH " WHERE id = ?",
        SQL_INT((uint64_t)unix_ms() + 1 + delay_ms), sql_string(why), SQL_INT(job->id));
}

void store_end_caller_attempt(uint64_t id, enum tp_outcome outcome, const struct ending *ending)
{
    struct job job;
    bool is_natural = outcome <= TP_CRASHED;
    if (!store_read_job(id, &job) || job.state != JOB_RUNNING || !job.caller_ran)
        return;
    store_note_cost(id, ending);
    store_end_attempt(&job, outcome, is_natural ? ending->code : 0, is_natural ? ending->signal : 0,
                      ending->reason[0] ? ending->reason : NULL);
}

static uint64_t holder_of_key(uint64_t id)
{
    return (uint64_t)SQL("SELECT id FROM jobs WHERE unique_key = (SELECT unique_key FROM jobs WHERE id = ?)"
                         " AND " IS_UNFINISHED " ORDER BY id LIMIT 1",
                         SQL_INT(id));
}

/* Those in its --after-any may have been retried too. check_needs drops the rest again. */
static void await_again(uint64_t id)
{
    sqlite3_stmt *row = QUERY("SELECT after_any FROM jobs WHERE id = ?", SQL_INT(id));
    struct bytes ids = sql_next(row) ? column_bytes(row, 0) : (struct bytes){0};
    FOR_EACH_ID (needed, ids)
        SQL("INSERT OR IGNORE INTO needs VALUES (?, ?, true)", SQL_INT(id), SQL_INT(needed));
    sqlite3_reset(row);
}

uint64_t store_retry(uint64_t id)
{
    uint64_t holder = holder_of_key(id);
    if (holder)
        return holder;
    await_again(id);
    SQL("UPDATE jobs SET state = " STATE_WAITING
        ", retries_used = 0, cancel_asked = 0, reported = 0, caller_ran = 0, code = NULL,"
        " signal = NULL, reason = NULL, started = NULL, ended = NULL, lacked = 0, " TURN_AFRESH ","
        " not_before = iif(retries_used, 0, not_before) WHERE id = ?",
        SQL_INT(id));
    check_needs(id);
    return 0;
}

void store_forget(uint64_t id)
{
    store_keep_submit_receipt(id);
    delete_job(id);
}

void store_mark_reported(uint64_t id, bool has_keeper)
{
    SQL("UPDATE jobs SET reported = 1 WHERE id = ? AND (" HAS_ENDED " OR (state = " STATE_RUNNING
        " AND NOT ?))",
        SQL_INT(id), SQL_INT(has_keeper));
}
