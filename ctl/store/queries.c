/* Reading the store. Runs in the keeper, and in the commands that show records. */
#include "store/sql.h"

#include "os/clock.h"

#include <inttypes.h>

enum { PAGE_ROWS = 500 };

bool store_read_job(uint64_t id, struct job *job)
{
    sqlite3_stmt *row =
        QUERY("SELECT token, claim, state, coalesce(slot, -1), retries, retries_used, attempts,"
              " caller_ran, cancel_asked FROM jobs WHERE id = ?",
              SQL_INT(id));
    if (!sql_next(row))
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

#define RECORD_COLUMNS                                                                              \
    "id, token, state, code, signal, reason, argv, cwd, attempts, caller_ran, submitted, started, " \
    "ended" OPTION_COLUMNS

#define column_count(row, column) (uint64_t) sqlite3_column_int64(row, column)
#define column_duration column_count
#define column_flag column_count
#define column_name(row, column) (const char *)sqlite3_column_text(row, column)

static void read_options(sqlite3_stmt *row, int column, struct job_options *options)
{
#define READ(field, option, value, kind, ...) options->field = column_##kind(row, column++);
    JOB_OPTIONS(READ, NOTHING)
}

bool store_pack_submission(uint64_t id, struct buffer *packed)
{
    sqlite3_stmt *row = QUERY("SELECT argv, variables, cwd, limits, umask" OPTION_COLUMNS " FROM jobs"
                              " JOIN environments ON environments.id = environment WHERE jobs.id = ?",
                              SQL_INT(id));
    if (!sql_next(row))
        return false;
    struct submission submission = {.command = {column_bytes(row, 0), column_bytes(row, 1),
                                                column_bytes(row, 2), column_bytes(row, 3),
                                                (uint32_t)sqlite3_column_int(row, 4)}};
    read_options(row, 5, &submission.options);
    submission_pack(&submission, packed);
    sqlite3_reset(row);
    return true;
}

/* Steps a query of those columns. The record points into the row. */
static bool next_record(sqlite3_stmt *row, struct record *record)
{
    if (!sql_next(row))
        return false;
    *record = (struct record){
        .id = column_count(row, 0),
        .token = column_count(row, 1),
        .state = sqlite3_column_int(row, 2),
        .code = sqlite3_column_int(row, 3),
        .signal = sqlite3_column_int(row, 4),
        .reason = column_name(row, 5),
        .argv = column_bytes(row, 6),
        .cwd = column_name(row, 7),
        .attempts = (uint32_t)sqlite3_column_int(row, 8),
        .caller_ran = sqlite3_column_int(row, 9),
        .submitted_ms = sqlite3_column_int64(row, 10),
        .started_ms = sqlite3_column_int64(row, 11),
        .ended_ms = sqlite3_column_int64(row, 12),
    };
    read_options(row, 13, &record->options);
    if (record->state >= 0 && record->state < JOB_STATES && record->cwd && bytes_are_strings(record->argv))
        return true;
    char detail[64];
    snprintf(detail, sizeof detail, "the record of job %" PRIu64 " makes no sense", record->id);
    sql_refuse("is damaged", detail);
    return false;
}

bool store_read_record(uint64_t id, struct record *record)
{
    /* A copy, because an open row would keep the keeper from recycling its log for as long as we wait. */
    static struct buffer copy;
    sqlite3_stmt *row = QUERY("SELECT " RECORD_COLUMNS " FROM jobs WHERE id = ?", SQL_INT(id));
    bool exists = next_record(row, record);
    if (exists) {
        copy.length = 0;
        buffer_add_string(&copy, record->cwd);
        size_t reason_at = copy.length;
        buffer_add_string(&copy, record->reason ? record->reason : "");
        size_t argv_at = copy.length;
        buffer_add(&copy, record->argv.at, record->argv.length);
        pack_job_options(&record->options, &copy);

        struct bytes rest = {copy.at + argv_at, copy.length - argv_at};
        record->cwd = copy.at;
        record->reason = record->reason ? copy.at + reason_at : NULL;
        exists = bytes_take(&rest, record->argv.length, &record->argv) &&
                 take_job_options(&rest, &record->options);
    }
    sqlite3_reset(row);
    return exists;
}

#define PAGE_QUERY(more)                                                                \
    QUERY("SELECT " RECORD_COLUMNS " FROM jobs WHERE id > ? AND (1 << state) & ? " more \
          " ORDER BY id LIMIT ?4",                                                      \
          SQL_INT(filter->after_id), SQL_INT(filter->states), sql_string(filter->label), SQL_INT(PAGE_ROWS))

bool store_visit_records(struct record_filter *filter, bool (*visit)(struct record *record, void *context),
                         void *context)
{
    struct record record = {0};
    sqlite3_stmt *row = filter->label ? PAGE_QUERY("AND label = ?") : PAGE_QUERY("");
    while (next_record(row, &record) && visit(&record, context))
        continue;
    sqlite3_reset(row);
    filter->after_id = record.id;
    return record.id;
}

void store_begin_reading(void)
{
    SQL("BEGIN");
}

void store_end_reading(void)
{
    SQL("COMMIT");
}

#define SELECT_IDS(...) sql_collect_ids(QUERY("SELECT id FROM jobs WHERE " __VA_ARGS__), ids)
#define SELECT_ID(...) (uint64_t) SQL("SELECT id FROM jobs WHERE " __VA_ARGS__)

void store_select(enum job_set set, struct buffer *ids)
{
    if (set == JOBS_IN_POOL)
        SELECT_IDS(IS_UNFINISHED " AND state <> " STATE_WAITING);
    else if (set == JOBS_WAITING)
        SELECT_IDS(IS_WAITING);
    else if (set == JOBS_RUN_BY_CALLERS)
        SELECT_IDS(IS_RUNNING " AND caller_ran");
    else if (set == JOBS_UNREPORTED)
        SELECT_IDS("reported = 0");
    else
        SELECT_IDS(HAS_ENDED " AND state <> " STATE_OK " AND NOT (state = " STATE_CANCELLED
                             " AND cancel_asked)");
}

void store_select_labelled(const char *label, struct buffer *ids)
{
    SELECT_IDS("label = ?", sql_string(label));
}

void store_select_dependants(uint64_t id, struct buffer *ids)
{
    sql_collect_ids(QUERY("WITH RECURSIVE later (id) AS (VALUES (?1) UNION SELECT job FROM later"
                          " JOIN needs ON needed = later.id JOIN jobs ON jobs.id = job WHERE " IS_WAITING ")"
                          " SELECT id FROM later WHERE id <> ?1",
                          SQL_INT(id)),
                    ids);
}

void store_select_ended_by(int64_t unix_ms, struct buffer *ids)
{
    SELECT_IDS(HAS_ENDED " AND ended <= ?", SQL_INT(unix_ms));
}

void store_select_latest_failures(size_t count, struct buffer *ids)
{
    SELECT_IDS(WENT_WRONG " ORDER BY ended DESC, id DESC LIMIT ?", SQL_INT(count));
}

uint64_t store_next_id(void)
{
    return (uint64_t)SQL("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'") + 1;
}

uint64_t store_job_with_token(uint64_t token)
{
    return SELECT_ID("token = ? ORDER BY id DESC LIMIT 1", SQL_INT(token));
}

uint64_t store_job_with_key(const char *key)
{
    return SELECT_ID("unique_key = ? AND " IS_UNFINISHED " ORDER BY id LIMIT 1", sql_string(key));
}

uint64_t store_job_in_slot(uint32_t slot)
{
    return SELECT_ID(IS_UNFINISHED " AND slot = ?", SQL_INT(slot));
}

uint64_t store_first_ready(void)
{
    return SELECT_ID(IS_WAITING " AND ready_at = 0 ORDER BY id LIMIT 1");
}

bool store_has_running(void)
{
    return SELECT_ID(IS_RUNNING " LIMIT 1");
}

bool store_has_unfinished(void)
{
    return SELECT_ID(IS_UNFINISHED " LIMIT 1");
}

uint64_t store_next_retry(void)
{
    int64_t ms = SQL("SELECT min(ready_at) FROM jobs WHERE " IS_WAITING " AND ready_at > 0");
    return ms ? (uint64_t)ms * TP_NS_PER_MS : TP_NEVER;
}
