/* Reading job records, and asking for changes to them. */
#include "records/records.h"

#include "common/link.h"
#include "common/report.h"
#include "keeper/ledger.h"
#include "shared/clock.h"
#include "shared/home.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static int records_dir;

int open_records(const char *pool)
{
    records_dir = open_pool_dir(pool);
    refuse_keeperless_pool(pool, records_dir);
    int rc = store_open_to_read(records_dir);
    if (rc < 0)
        die_of_pool_error(pool, rc);
    return records_dir;
}

void check_records(void)
{
    if (store_check() < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
}

/* A record that says running when nothing can be running it. The next start makes that official. */
static bool is_lost(const struct record *record, uint64_t token)
{
    if (record->state != JOB_RUNNING || tp_lock_holder(records_dir, TP_LOCK_FILE) >= 0)
        return false;
    return !record->caller_ran || caller_of(records_dir, token) < 0;
}

void record_from_row(sqlite3_stmt *row, struct record *record)
{
    *record = (struct record){
        .id = (uint64_t)sqlite3_column_int64(row, 0),
        .state = sqlite3_column_int(row, 1),
        .code = sqlite3_column_int(row, 2),
        .signal = sqlite3_column_int(row, 3),
        .reason = (const char *)sqlite3_column_text(row, 4),
        .label = (const char *)sqlite3_column_text(row, 5),
        .argv = column_bytes(row, 6),
        .cwd = (const char *)sqlite3_column_text(row, 7),
        .attempts = (uint32_t)sqlite3_column_int(row, 8),
        .caller_ran = sqlite3_column_int(row, 9),
        .submitted_ms = sqlite3_column_int64(row, 10),
        .started_ms = sqlite3_column_int64(row, 11),
        .ended_ms = sqlite3_column_int64(row, 12),
    };
    if (record->state < 0 || record->state >= JOB_STATES || !record->cwd || !bytes_are_strings(record->argv))
        die(STATUS_FAILED, "the job store is damaged: the record of job %" PRIu64 " makes no sense",
            record->id);
    if (is_lost(record, (uint64_t)sqlite3_column_int64(row, 13))) {
        record->state = TP_LOST;
        record->reason = LOST_REASON;
    }
}

bool find_record(uint64_t id, struct record *record)
{
    /* A copy, because an open row would keep the keeper from recycling its log for as long as we wait. */
    static struct buffer copy;
    sqlite3_stmt *row = QUERY("SELECT " RECORD_COLUMNS " FROM jobs WHERE id = ?", SQL_INT(id));
    if (!store_next(row)) {
        check_records();
        return false;
    }
    record_from_row(row, record);
    const char **strings[] = {&record->reason, &record->label, &record->cwd};
    size_t bytes = record->argv.length;
    for (size_t i = 0; i < 3; i++)
        bytes += *strings[i] ? strlen(*strings[i]) + 1 : 0;
    char *at = buffer_reserve(&copy, bytes);
    for (size_t i = 0; i < 3; i++) {
        const char *original = *strings[i];
        *strings[i] = original ? at : NULL;
        at = original ? stpcpy(at, original) + 1 : at;
    }
    record->argv.at = record->argv.length ? memcpy(at, record->argv.at, record->argv.length) : at;
    sqlite3_reset(row);
    return true;
}

void require_record(uint64_t id, struct record *record)
{
    if (!find_record(id, record))
        die(STATUS_MISUSE, "there is no job %" PRIu64, id);
}

void select_jobs(const struct arguments *arguments, struct buffer *ids)
{
    const char *label = option(arguments, "label");
    for (size_t i = 0; i < arguments->operand_count; i++) {
        struct record record;
        require_record(parse_job_id(arguments->operands[i]), &record);
        add_id(ids, record.id);
    }
    if (label)
        store_collect_ids(QUERY("SELECT id FROM jobs WHERE label = ?", SQL_STRING(label)), ids);
    check_records();
    if (label && ids->length == 0)
        complain("no job has the label \"%s\"", label);
    sort_ids(ids);
}

void tell_keeper(const char *pool, int dir, enum keeper_verb verb, struct bytes ids)
{
    struct keeper_link link = {.dir = dir, .socket = -1};
    int rc = ask_keeper(&link, (struct keeper_head){.verb = verb}, ids, TP_NEVER);
    close_keeper_link(&link);
    if (rc < 0)
        die_of_keeper_error(pool, dir, rc);
}

static int change_offline(int dir, struct keeper_head request, struct bytes body)
{
    store_close();
    int rc = store_open_to_write(dir, false, tp_deadline(100));
    if (rc < 0)
        return rc;
    do {
        ledger_begin();
        if (request.verb == KEEPER_CONCLUDE)
            ledger_conclude(request.job, (enum tp_outcome)request.number, (const struct ending *)body.at);
        else
            ledger_mark_reported(body, false);
    } while (store_should_retry(rc = ledger_commit()));
    store_close();
    return rc;
}

void change_records(int dir, struct keeper_head request, struct bytes body)
{
    struct keeper_link link = {.dir = dir, .socket = -1};
    uint64_t deadline = prompt_deadline();
    int rc;
    /* A pool may be starting or ending just now. */
    do {
        rc = ask_keeper(&link, request, body, deadline);
        if (rc == -ENOENT)
            rc = change_offline(dir, request, body);
    } while (rc == -EAGAIN && tp_now() < deadline);
    close_keeper_link(&link);
    if (rc < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
}
