/* Reading the store. Runs in the keeper, and in the commands that show records. */
#include "store/sql.h"

#include "os/clock.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

/* The most that a reader takes in one transaction, during which the keeper cannot recycle its log. */
enum { PAGE_ROWS = 2000, PAGE_RECORDS = 250, PAGE_BYTES = 256 << 10 };

bool store_read_job(uint64_t id, struct job *job)
{
    sqlite3_stmt *row =
        QUERY("SELECT token, holder, state, coalesce(slot, -1), retries, retries_used, attempts,"
              " caller_ran, cancel_asked, priority, coalesce(turn, " OWN_TURN "), slots, gpu_count,"
              " length(line), lacked, slots_held FROM jobs WHERE id = ?",
              SQL_INT(id));
    if (!sql_next(row))
        return false;
    *job = (struct job){
        .id = id,
        .token = (uint64_t)sqlite3_column_int64(row, 0),
        .holder = sqlite3_column_int(row, 1),
        .state = sqlite3_column_int(row, 2),
        .slot = sqlite3_column_int64(row, 3),
        .retries = (uint32_t)sqlite3_column_int(row, 4),
        .retries_used = (uint32_t)sqlite3_column_int(row, 5),
        .attempts = (uint32_t)sqlite3_column_int(row, 6),
        .caller_ran = sqlite3_column_int(row, 7),
        .cancel_asked = sqlite3_column_int(row, 8),
        .priority = sqlite3_column_int64(row, 9),
        .turn = sqlite3_column_int64(row, 10),
        .slots = (uint32_t)sqlite3_column_int(row, 11),
        .gpu_count = (uint32_t)sqlite3_column_int(row, 12),
        .has_needs = sqlite3_column_int(row, 13),
        .lacked = (uint64_t)sqlite3_column_int64(row, 14),
        .slots_held = (uint32_t)sqlite3_column_int(row, 15),
    };
    sqlite3_reset(row);
    return true;
}

#define RECORD_COLUMNS                                                                              \
    "id, token, state, code, signal, reason, argv, cwd, attempts, caller_ran, submitted, started, " \
    "ended, gpus, coalesce(cpu_ms, -1), coalesce(max_rss_bytes, -1)" OPTION_COLUMNS

#define column_count(row, column) (uint64_t) sqlite3_column_int64(row, column)
#define column_duration column_count
#define column_flag column_count
#define column_positive column_count
#define column_size column_count
#define column_level sqlite3_column_int64
#define column_time sqlite3_column_int64
#define column_ids column_bytes
#define column_name column_string
#define column_needs column_string

static void read_options(sqlite3_stmt *row, int column, struct job_options *options)
{
#define READ(field, option, value, kind, ...) options->field = column_##kind(row, column++);
    JOB_OPTIONS(READ)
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
    return !sql_has_failed();
}

static bool refuse_record(uint64_t id)
{
    char detail[64];
    snprintf(detail, sizeof detail, "the record of job %" PRIu64 " makes no sense", id);
    sql_refuse("is not what this release expects", detail, REPLACE_STORE);
    return false;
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
        .is_job = true,
        .gpus = column_name(row, 13),
        .cpu_ms = sqlite3_column_int64(row, 14),
        .max_rss_bytes = sqlite3_column_int64(row, 15),
    };
    read_options(row, 16, &record->options);
    if (sql_has_failed())
        return false;
    bool makes_sense =
        record->state >= 0 && record->state < JOB_STATES && record->cwd && bytes_are_strings(record->argv);
    return makes_sense || refuse_record(record->id);
}

/* Adds a copy of the job's record, if it has one, for take_record. */
static void copy_record(uint64_t id, struct buffer *copies)
{
    struct record record;
    sqlite3_stmt *row = QUERY("SELECT " RECORD_COLUMNS " FROM jobs WHERE id = ?", SQL_INT(id));
    if (next_record(row, &record)) {
        if (record.state == JOB_WAITING)
            record.waiting_for = why_waiting(&record);
        buffer_add(copies, &record, sizeof record);
        buffer_add_string(copies, record.cwd);
        buffer_add_string(copies, record.reason ? record.reason : "");
        buffer_add_string(copies, record.gpus ? record.gpus : "");
        buffer_add_string(copies, record.waiting_for ? record.waiting_for : "");
        buffer_add(copies, record.argv.at, record.argv.length);
        pack_job_options(&record.options, copies);
    }
    sqlite3_reset(row);
}

static const char *take_string(struct bytes *rest)
{
    struct bytes string = {0};
    bytes_take(rest, strlen(rest->at) + 1, &string);
    return string.at;
}

static bool take_record(struct bytes *copies, struct record *record)
{
    if (!bytes_take_copy(copies, record, sizeof *record))
        return false;
    record->cwd = take_string(copies);
    const char *reason = take_string(copies), *gpus = take_string(copies), *waiting_for = take_string(copies);
    record->reason = record->reason ? reason : NULL;
    record->gpus = record->gpus ? gpus : NULL;
    record->waiting_for = record->waiting_for ? waiting_for : NULL;
    if (bytes_take(copies, record->argv.length, &record->argv) && take_job_options(copies, &record->options))
        return true;
    return refuse_record(record->id);
}

bool store_read_record(uint64_t id, struct record *record)
{
    static struct buffer copy;
    copy.length = 0;
    forget_pool_facts();
    copy_record(id, &copy);
    return take_record(&(struct bytes){copy.at, copy.length}, record);
}

void store_visit_records(struct bytes ids, bool (*visit)(struct record *record, void *context), void *context)
{
    static struct buffer copies;
    for (size_t i = 0; i < id_count(ids) && !sql_has_failed();) {
        copies.length = 0;
        forget_pool_facts();
        SQL("BEGIN");
        for (size_t end = MIN(i + PAGE_RECORDS, id_count(ids)); i < end && copies.length < PAGE_BYTES; i++)
            copy_record(id_at(ids, i), &copies);
        SQL("COMMIT");
        struct record record;
        for (struct bytes rest = bytes_of(copies); !sql_has_failed() && take_record(&rest, &record);)
            if (!visit(&record, context))
                return;
    }
}

/* The query gives ids in order, each with whether it is wanted. Returns the last, or 0 if there was none. */
static uint64_t collect_page(sqlite3_stmt *page, struct buffer *ids)
{
    uint64_t id = 0;
    while (sql_next(page)) {
        id = column_count(page, 0);
        if (column_flag(page, 1))
            add_id(ids, id);
    }
    return id;
}

/* A condition that no index serves goes in `is_wanted`, so that the page's limit counts every row read. */
#define SELECT_PAGE(is_wanted, indexed, ...)                                           \
    collect_page(QUERY("SELECT id, " is_wanted " FROM jobs WHERE id > ?1 AND " indexed \
                       " ORDER BY id LIMIT ?2",                                        \
                       SQL_INT(after), SQL_INT(PAGE_ROWS) __VA_OPT__(, ) __VA_ARGS__), \
                 ids)
#define SELECT_PAGES(...)                                         \
    for (uint64_t after = 0; (after = SELECT_PAGE(__VA_ARGS__));) \
    continue

uint64_t store_select_page(unsigned states, uint64_t after, struct buffer *ids)
{
    return SELECT_PAGE("(1 << state) & ?3", "true", SQL_INT(states));
}

#define SELECT_IDS(...) sql_collect_ids(QUERY("SELECT id FROM jobs WHERE " __VA_ARGS__), ids)
#define SELECT_ID(...) (uint64_t) SQL("SELECT id FROM jobs WHERE " __VA_ARGS__)

void store_select(enum job_set set, struct buffer *ids)
{
    if (set == JOBS_RUNNING)
        SELECT_IDS(IS_RUNNING " AND +id > 0");
    else if (set == JOBS_RUN_BY_CALLERS)
        SELECT_IDS(IS_RUNNING " AND caller_ran");
    else if (set == JOBS_UNREPORTED)
        SELECT_PAGES("true", "reported = 0");
    else
        SELECT_PAGES(HAS_ENDED " AND state <> " STATE_OK " AND NOT (state = " STATE_CANCELLED
                               " AND cancel_asked)",
                     "true");
}

void store_select_some_waiting(struct buffer *ids)
{
    SELECT_IDS(IS_WAITING " AND +id > 0 LIMIT ?", SQL_INT(PAGE_ROWS));
}

void store_select_labelled(const char *label, struct buffer *ids)
{
    SELECT_PAGES("true", "label = ?3", sql_string(label));
}

void store_select_chosen(const char *label, unsigned states, struct buffer *ids)
{
    if (label)
        SELECT_PAGES("(1 << state) & ?3", "label = ?4", SQL_INT(states), sql_string(label));
    else
        SELECT_PAGES("(1 << state) & ?3", "true", SQL_INT(states));
}

#define SELECT_PAGE_BACK(indexed, ...)                                                                   \
    collect_page(QUERY("SELECT id, (1 << state) & ?3 FROM jobs WHERE id > 0 AND id < ?1 AND " indexed    \
                       " ORDER BY id DESC LIMIT ?2",                                                     \
                       SQL_INT(before), SQL_INT(PAGE_ROWS), SQL_INT(states) __VA_OPT__(, ) __VA_ARGS__), \
                 ids)

void store_select_last(const char *label, unsigned states, size_t count, struct buffer *ids)
{
    size_t had = id_count(bytes_of(*ids));
    for (uint64_t before = INT64_MAX; before && id_count(bytes_of(*ids)) - had < count;)
        before = label ? SELECT_PAGE_BACK("label = ?4", sql_string(label)) : SELECT_PAGE_BACK("true");
    ids->length = (had + MIN(id_count(bytes_of(*ids)) - had, count)) * sizeof(uint64_t);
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
    SELECT_PAGES(HAS_ENDED " AND ended <= ?3", "true", SQL_INT(unix_ms));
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

#define NEXT_IN(state)                                                                                     \
    "SELECT min(id) AS id FROM jobs INDEXED BY unfinished_jobs WHERE " IS_UNFINISHED " AND state = " state \
    " AND waits_for IS NULL AND id > ?1"

uint64_t store_next_in_pool(uint64_t after)
{
    return (uint64_t)SQL(
        "SELECT min(id) FROM (" NEXT_IN(STATE_QUEUED) " UNION ALL " NEXT_IN(STATE_RUNNING) ")",
        SQL_INT(after));
}

bool store_has_unfinished(void)
{
    return SELECT_ID(IS_UNFINISHED " AND +id > 0 LIMIT 1");
}
