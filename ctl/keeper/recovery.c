/* What a new keeper does about the tasks and records that it finds. A new pool has no tasks, and a restarted
 * keeper has its predecessor's. Requests are served meanwhile. */
#include "keeper/keeper.h"

static uint32_t next_slot;

/* Returns the first slot that it has not seen. */
static uint32_t adopt_tasks(uint32_t slot, struct buffer *strays)
{
    for (; slot < keeper.adopted_slots; slot++) {
        struct job job;
        tp_id task = tp_task_in_slot(keeper.pool, slot);
        if (task && !store_take_step())
            break;
        if (task && !job_of(task, &job))
            add_id(strays, task);
        else if (task && job.cancel_asked)
            tp_cancel(keeper.pool, task);
    }
    return slot;
}

static void recover_job(const struct job *job)
{
    if (job->state == JOB_RUNNING)
        store_end(job->id, TP_LOST, 0, 0, LOST_REASON);
    else if (job->cancel_asked)
        store_end(job->id, TP_CANCELLED, 0, 0, NULL);
    else
        store_requeue(job->id);
}

/* Returns the next recovered_to. */
static uint64_t recover_jobs(uint64_t after)
{
    struct job job;
    for (uint64_t id; (id = store_next_in_pool(after)); after = id) {
        if (!store_take_step())
            return after;
        if (store_read_job(id, &job) && !task_of(&job) && !(job.state == JOB_RUNNING && job.caller_ran))
            recover_job(&job);
    }
    return ALL_RECOVERED;
}

bool recover_slice(void)
{
    struct buffer strays = {0};
    store_begin();
    uint32_t slot = adopt_tasks(next_slot, &strays);
    uint64_t recovered_to =
        slot == keeper.adopted_slots ? recover_jobs(keeper.recovered_to) : keeper.recovered_to;
    bool is_saved = commit_slice();
    if (is_saved) {
        FOR_EACH_ID (task, bytes_of(strays))
            abandon_task(task);
        next_slot = slot;
        keeper.recovered_to = recovered_to;
        keeper.is_behind |= recovered_to != ALL_RECOVERED;
    }
    buffer_free(&strays);
    return is_saved;
}
