/* Reading job records, and asking for changes to them. */
#include "records/records.h"

#include "cli/link.h"
#include "cli/report.h"
#include "control/home.h"
#include "jobs/caller_runs.h"
#include "os/clock.h"
#include "os/process.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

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

void mark_if_lost(struct record *record)
{
    if (record->state != JOB_RUNNING || tp_lock_holder(records_dir, TP_LOCK_FILE) >= 0 ||
        (record->caller_ran && caller_of(records_dir, record->token) >= 0))
        return;
    record->state = TP_LOST;
    record->reason = LOST_REASON;
}

bool find_record(uint64_t id, struct record *record)
{
    bool exists = store_read_record(id, record);
    check_records();
    if (exists)
        mark_if_lost(record);
    return exists;
}

void require_record(uint64_t id, struct record *record)
{
    if (!find_record(id, record))
        die(STATUS_MISUSE, "there is no job %" PRIu64, id);
}

void select_named(const struct arguments *arguments, struct buffer *ids)
{
    for (size_t i = 0; i < arguments->operand_count; i++) {
        struct record record;
        require_record(parse_job_id(arguments->operands[i]), &record);
        add_id(ids, record.id);
    }
}

bool select_labelled(const struct arguments *arguments, struct buffer *ids)
{
    const char *label = option(arguments, "label");
    size_t length_before = ids->length;
    if (!label)
        return true;
    store_select_labelled(label, ids);
    check_records();
    if (ids->length == length_before)
        complain("no job has the label \"%s\"", label);
    return ids->length > length_before;
}

void select_enclosing(int dir, struct buffer *ids)
{
    struct tp_numbers ancestors = {0};
    struct buffer run_by_callers = {0};
    const struct tp_status *status;
    struct job job;
    for (pid_t ancestor = getppid(); ancestor > 0; ancestor = tp_read_process(ancestor).parent)
        tp_numbers_add(&ancestors, ancestor);
    /* Only a descendant asks the supervisor, so one that is stopped holds up nobody else. */
    if (tp_numbers_have(&ancestors, tp_lock_holder(dir, TP_LOCK_FILE)) && read_status(dir, &status) == 0)
        for (uint32_t i = 0; i < status->worker_count; i++)
            if (status->workers[i].tag && tp_numbers_have(&ancestors, status->workers[i].pid))
                add_id(ids, status->workers[i].tag);
    store_select(JOBS_RUN_BY_CALLERS, &run_by_callers);
    FOR_EACH_ID (id, bytes_of(run_by_callers))
        if (store_read_job(id, &job) && tp_numbers_have(&ancestors, caller_of(dir, job.token)))
            add_id(ids, id);
    buffer_free(&run_by_callers);
    tp_numbers_free(&ancestors);
}

void tell_keeper(const char *pool, int dir, enum keeper_verb verb, struct bytes ids, struct buffer *answer)
{
    struct keeper_link link = {.dir = dir, .socket = -1};
    int rc = ask_keeper(&link, (struct keeper_head){.verb = verb, .token = random_token()}, ids, TP_NEVER);
    if (rc == 0 && answer)
        buffer_add(answer, link.body.at, link.body.length);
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
        store_begin();
        if (request.verb == KEEPER_END_ATTEMPT)
            store_end_caller_attempt(request.job, (enum tp_outcome)request.number,
                                     (const struct ending *)body.at);
        else if (!store_find_receipt(&request, NULL))
            store_mark_reported(body, false);
    } while (store_should_retry(rc = store_commit()));
    if (rc == 0)
        rc = store_sync();
    store_close();
    return rc;
}

void change_records(int dir, struct keeper_head request, struct bytes body)
{
    struct keeper_link link = {.dir = dir, .socket = -1};
    uint64_t deadline = request_deadline();
    int rc;
    request.token = random_token();
    /* A pool may be starting or ending just now. */
    do {
        rc = ask_keeper(&link, request, body, deadline);
        request.is_repeat = true;
        if (rc == -ENOENT)
            rc = change_offline(dir, request, body);
    } while (rc == -EAGAIN && tp_now() < deadline);
    close_keeper_link(&link);
    if (rc < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
}
