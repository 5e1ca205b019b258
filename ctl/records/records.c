/* Reading job records. */
#include "records/records.h"

#include "cli/link.h"
#include "cli/report.h"
#include "control/home.h"
#include "jobs/caller_runs.h"
#include "os/process.h"

#include <inttypes.h>
#include <string.h>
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

static bool seems_lost(const struct record *record)
{
    return record->state == JOB_RUNNING && tp_lock_holder(records_dir, TP_LOCK_FILE) < 0 &&
           !(record->caller_ran && caller_of(records_dir, record->token) >= 0);
}

bool find_record(uint64_t id, struct record *record)
{
    bool exists = store_read_record(id, record);
    /* Read again, since the job may have ended, and then its pool, in between. */
    if (exists && seems_lost(record) && (exists = store_read_record(id, record)) &&
        record->state == JOB_RUNNING) {
        record->state = TP_LOST;
        record->reason = LOST_REASON;
    }
    check_records();
    return exists;
}

struct visitor {
    bool (*visit)(struct record *record, void *context);
    void *context;
};

static bool visit_as_found(struct record *record, void *context)
{
    const struct visitor *visitor = context;
    return (seems_lost(record) && !find_record(record->id, record)) ||
           visitor->visit(record, visitor->context);
}

void visit_records(struct bytes ids, bool (*visit)(struct record *record, void *context), void *context)
{
    store_visit_records(ids, visit_as_found, &(struct visitor){visit, context});
    check_records();
}

void require_record(uint64_t id, struct record *record)
{
    if (!find_record(id, record))
        die(STATUS_MISUSE, "there is no job %" PRIu64, id);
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
