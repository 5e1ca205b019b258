/* Keeping the records and the pool in step. Runs in the keeper.
 *
 * A task is submitted before its job is recorded as queued, and released after its outcome is. So a record
 * that names a task can always find it, and a task that no record names is nobody's. */
#include "keeper/keeper.h"

#include "jobs/caller_runs.h"
#include "jobs/job_task.h"
#include "os/clock.h"
#include "os/fault.h"

#include <errno.h>

enum {
    BATCH = 1024,
    AGAIN_MS = 500, /* after a failure to write or to submit */
    CALLER_CHECK_MS = 200,
    CHECK_PROGRESS_MS = 1000,
};

static void wake_in(uint64_t ms)
{
    uint64_t when = tp_after_ms(tp_now(), ms);
    keeper.wake_at = MIN(keeper.wake_at, when);
}

static bool commit(void)
{
    int rc = store_commit();
    if (rc < 0)
        wake_in(store_should_retry(rc) ? 0 : AGAIN_MS);
    return rc == 0;
}

int offer_job(uint64_t id, bool meets_policy, tp_id *task)
{
    struct tp_offer offer = {.handler = JOB_HANDLER, .tag = id, .meets_policy = meets_policy};
    return tp_offer(keeper.pool, &offer, task);
}

tp_id task_of(const struct job *job)
{
    tp_id task = job->slot == NO_SLOT ? 0 : tp_task_in_slot(keeper.pool, (uint32_t)job->slot);
    return task && tp_id_info(keeper.pool, task).tag == job->id ? task : 0;
}

static bool job_of(tp_id task, struct job *job)
{
    return store_read_job(tp_id_info(keeper.pool, task).tag, job) && task_of(job) == task;
}

void abandon_task(tp_id task)
{
    tp_cancel(keeper.pool, task);
    tp_release(keeper.pool, task);
    keeper.tasks--;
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

/* A new pool has no tasks, and a restarted keeper has its predecessor's. */
static bool recover(void)
{
    struct buffer ids = {0}, strays = {0};
    struct job job;
    keeper.tasks = 0;
    store_begin();
    for (uint32_t slot = 0; slot < tp_pool_info(keeper.pool).slots; slot++) {
        tp_id task = tp_task_in_slot(keeper.pool, slot);
        keeper.tasks += task != 0;
        if (task && !job_of(task, &job))
            add_id(&strays, task);
        else if (task && job.cancel_asked)
            tp_cancel(keeper.pool, task);
    }
    store_select(JOBS_IN_POOL, &ids);
    FOR_EACH_ID (id, bytes_of(ids))
        if (store_read_job(id, &job) && !state_has_ended(job.state) && !task_of(&job) &&
            !(job.state == JOB_RUNNING && job.caller_ran))
            recover_job(&job);
    keeper.is_recovered = commit();
    if (keeper.is_recovered)
        FOR_EACH_ID (task, bytes_of(strays))
            abandon_task(task);
    buffer_free(&ids);
    buffer_free(&strays);
    return keeper.is_recovered;
}

static const char *reason_for(const struct job *job, const tp_result *result)
{
    switch (result->outcome) {
    case TP_LOST:
        return LOST_REASON;
    case TP_DISCARDED:
        return "it was the oldest in a full queue";
    case TP_CANCELLED:
        return job->cancel_asked ? NULL : "the pool was stopped";
    case TP_TIMEOUT:
        return "it ran past its time limit";
    case TP_OK:
    case TP_FAILED:
    case TP_CRASHED:
        break;
    }
    return task_reason(result);
}

static void save_outcome(tp_id task)
{
    struct job job;
    tp_result result;
    /* By its slot too, or a stray write to the task's tag would leave the job unfinished for ever. */
    if (tp_wait(keeper.pool, task, 0, &result) < 0 ||
        !(job_of(task, &job) || store_read_job(store_job_in_slot(slot_of(task)), &job)))
        return;
    bool is_kept =
        result.outcome == TP_LOST
            ? job.state == JOB_QUEUED
            : result.outcome == TP_CANCELLED && tp_pool_info(keeper.pool).stop_mode == TP_STOPPED_TO_RESUME;
    if (is_kept && !job.cancel_asked)
        store_enqueue(job.id, NO_SLOT);
    else if (is_kept)
        store_end(job.id, TP_CANCELLED, 0, 0, NULL);
    else
        store_end_attempt(&job, result.outcome, result.code, result.signal, reason_for(&job, &result));
}

static bool save_outcomes(void)
{
    for (int rc = 0; rc == 0;) {
        tp_id task;
        while (id_count(bytes_of(keeper.unsaved)) < BATCH && (rc = tp_next(keeper.pool, 0, &task, NULL)) == 0)
            add_id(&keeper.unsaved, task);
        keeper.is_orphaned = rc == -EPIPE;
        struct bytes tasks = bytes_of(keeper.unsaved);
        if (tasks.length == 0)
            break;
        store_begin();
        FOR_EACH_ID (id, tasks)
            save_outcome(id);
        if (!commit())
            return false;
        FOR_EACH_ID (id, tasks)
            tp_release(keeper.pool, id);
        keeper.tasks -= id_count(tasks);
        keeper.unsaved.length = 0;
    }
    return true;
}

/* Returns TP_ACCEPTED, TP_MUST_WAIT, -ENODATA if none is ready, or an error. */
static int admit_first(struct buffer *admitted)
{
    uint64_t id = store_first_ready();
    tp_id task;
    if (!id)
        return -ENODATA;
    int verdict = offer_job(id, false, &task);
    if (verdict == TP_ACCEPTED) {
        TP_FAULT_POINT("keeper.admitted");
        keeper.tasks++;
        add_id(admitted, task);
        store_enqueue(id, slot_of(task));
    }
    return verdict;
}

static int admit_batch(void)
{
    struct buffer admitted = {0};
    int verdict = TP_ACCEPTED;
    store_begin();
    store_end_delays(tp_now());
    while (verdict == TP_ACCEPTED && id_count(bytes_of(admitted)) < BATCH)
        verdict = admit_first(&admitted);
    if (!commit()) {
        FOR_EACH_ID (id, bytes_of(admitted))
            abandon_task(id);
        verdict = -EIO;
    }
    buffer_free(&admitted);
    return verdict;
}

void admit_waiting(void)
{
    if (!store_may_have_ready || !keeper.is_recovered || tp_pool_info(keeper.pool).state != TP_RUNNING)
        return;
    int verdict;
    while ((verdict = admit_batch()) == TP_ACCEPTED)
        continue;
    if (verdict == TP_MUST_WAIT && keeper.room_watch < 0) {
        keeper.room_watch = tp_watch_for_room(keeper.pool);
        if (keeper.room_watch >= 0)
            watch_fd(keeper.room_watch, &keeper.room_watch);
    }
    if (verdict != -ENODATA && keeper.room_watch < 0)
        wake_in(AGAIN_MS);
    uint64_t next_retry = store_next_retry();
    keeper.wake_at = MIN(keeper.wake_at, next_retry);
    store_may_have_ready = store_check() < 0 || verdict != -ENODATA || next_retry != TP_NEVER;
}

/* Ends those jobs, and frees the list. Ending one may end others in the list, through --after. */
static bool end_all(struct buffer *ids, enum tp_outcome outcome, const char *reason)
{
    struct job job;
    if (ids->length == 0)
        return store_check() == 0;
    store_begin();
    FOR_EACH_ID (id, bytes_of(*ids))
        if (store_read_job(id, &job) && !state_has_ended(job.state))
            store_end(job.id, outcome, 0, 0, reason);
    buffer_free(ids);
    return commit();
}

static void check_callers(void)
{
    struct buffer running = {0}, dead = {0};
    struct job job;
    store_select(JOBS_RUN_BY_CALLERS, &running);
    keeper.may_have_callers = running.length;
    FOR_EACH_ID (id, bytes_of(running))
        if (store_read_job(id, &job) && caller_of(keeper.dir, job.token) < 0)
            add_id(&dead, id);
    buffer_free(&running);
    end_all(&dead, TP_LOST, "the submitter that ran it died");
    if (keeper.may_have_callers)
        wake_in(CALLER_CHECK_MS);
}

static bool cancel_waiting(void)
{
    struct buffer ids = {0};
    store_select(JOBS_WAITING, &ids);
    sort_ids(&ids);
    return end_all(&ids, TP_CANCELLED, "the pool was stopped");
}

/* A paused pool with nothing running is idle, and costs nothing until the supervisor tells of its resume. */
static bool may_expect_an_end(void)
{
    if (keeper.tasks == 0 || !tp_pool_info(keeper.pool).paused)
        return keeper.tasks > 0;
    return store_has_running() || store_check() < 0;
}

static void check_progress_if_due(void)
{
    if (!may_expect_an_end())
        return;
    if (tp_now() >= keeper.check_at) {
        tp_check_progress(keeper.pool);
        keeper.check_at = tp_deadline(CHECK_PROGRESS_MS);
    }
    keeper.wake_at = MIN(keeper.wake_at, keeper.check_at);
}

bool dispatch(void)
{
    keeper.wake_at = TP_NEVER;
    if (!(keeper.is_recovered || recover()) || !save_outcomes()) {
        /* ended_fd stays readable until it has been emptied, and must not be spun on. */
        keeper.is_orphaned = tp_await_termination(keeper.pool, AGAIN_MS / 10) == -EPIPE;
        return false;
    }
    if (keeper.may_have_callers)
        check_callers();
    admit_waiting();
    check_progress_if_due();
    return tp_pool_info(keeper.pool).stop_mode != TP_STOPPED_FOR_GOOD || cancel_waiting();
}
