/* Keeping the records and the pool in step. Runs in the keeper.
 *
 * A task is submitted before its job is recorded as queued, and released after its outcome is. So a record
 * that names a task can always find it, and a task that no record names is nobody's. */
#include "keeper/keeper.h"

#include "jobs/caller_runs.h"
#include "jobs/job_task.h"
#include "os/clock.h"
#include "os/error.h"

#include <errno.h>
#include <string.h>

enum { LAST_OUTCOMES_MS = 200 }; /* for a backlog of them, once the supervisor has died */

void wake_in(uint64_t ms)
{
    uint64_t when = tp_after_ms(tp_now(), ms);
    keeper.wake_at = MIN(keeper.wake_at, when);
}

bool commit_slice(void)
{
    int rc = store_commit();
    if (store_should_retry(rc))
        keeper.is_behind = true;
    else if (rc < 0)
        wake_in(AGAIN_MS);
    return rc == 0;
}

int offer_job(uint64_t id, bool meets_policy, tp_id *task)
{
    struct tp_offer offer = {.handler = JOB_HANDLER, .tag = id, .meets_policy = meets_policy};
    return tp_offer(keeper.pool, &offer, task);
}

void await_room(int verdict)
{
    if (verdict == TP_MUST_WAIT && keeper.room_watch < 0 && tp_room_fd(keeper.pool, &keeper.room_watch) == 0)
        watch_fd(keeper.room_watch, &keeper.room_watch);
    if (keeper.room_watch < 0)
        wake_in(AGAIN_MS);
}

static uint64_t id_in_tag(tp_id task)
{
    uint64_t tag = tag_of(task);
    return is_run(tag) ? tag : tag & ~TP_TAG_UNBEGUN;
}

static tp_id task_in_slot_of(const struct job *job)
{
    return job->slot == NO_SLOT ? 0 : tp_task_in_slot(keeper.pool, (uint32_t)job->slot);
}

tp_id task_of(const struct job *job)
{
    tp_id task = task_in_slot_of(job);
    return task && id_in_tag(task) == job->id ? task : 0;
}

bool job_of(tp_id task, struct job *job)
{
    return store_read_job(id_in_tag(task), job) && task_of(job) == task;
}

void finish_trades(void)
{
    struct buffer ids = {0};
    struct job job;
    store_select_traded(&ids);
    FOR_EACH_ID (id, bytes_of(ids))
        if (store_read_job(id, &job) && task_in_slot_of(&job) && !task_of(&job))
            tp_id_set_tag(keeper.pool, task_in_slot_of(&job), id);
    buffer_free(&ids);
}

void abandon_task(tp_id task)
{
    /* Its worker may be one of a wide job's. */
    if (tag_of(task) >= TP_TAG_UNBEGUN && tp_wait(keeper.pool, task, 0, &(tp_result){0}) < 0) {
        add_filler(task);
        return;
    }
    tp_cancel(keeper.pool, task);
    release_task(task);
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

static bool has_traded;

/* The pool discards its oldest task, but the job to go is the oldest of the lowest priority. */
static void trade_for_victim(struct job *job)
{
    struct job victim;
    if (!store_read_job(store_oldest_of_lowest(), &victim) || !task_of(&victim) || victim.id == job->id ||
        (victim.priority == job->priority && !tp_id_info(keeper.pool, task_of(&victim)).is_pending))
        return;
    if (!has_traded)
        store_forget_trades();
    has_traded = true;
    store_trade(job->id, victim.slot);
    *job = victim;
}

static void save_outcome(tp_id task)
{
    struct job job;
    tp_result result;
    if (tp_wait(keeper.pool, task, 0, &result) < 0)
        return;
    if (tag_of(task) == FILLER_TAG) {
        forget_filler(task);
        return;
    }
    bool has_job = job_of(task, &job);
    /* A run that has left has no row. */
    if (!has_job && is_run(tag_of(task)))
        return;
    /* What a running one holds is not free until its command's tree is gone: see check_runs. */
    if (has_job && is_run(job.id)) {
        if (job.state == JOB_RUNNING)
            store_set_slot(job.id, NO_SLOT);
        else
            store_requeue(job.id);
        return;
    }
    /* By its slot too, or a stray write to the task's tag would leave the job unfinished for ever. */
    if (!has_job &&
        !(keeper.recovered_to == ALL_RECOVERED && store_read_job(store_job_in_slot(slot_of(task)), &job)))
        return;
    if (result.outcome == TP_DISCARDED)
        trade_for_victim(&job);
    /* Its worker was parked, and might have run any job. */
    if (result.outcome == TP_CRASHED && job.state == JOB_QUEUED && tag_of(task) >= TP_TAG_UNBEGUN) {
        store_requeue(job.id);
        return;
    }
    struct ending ending = task_ending(&result);
    if (job.state == JOB_RUNNING)
        store_note_cost(job.id, &ending);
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

static bool save_slice_of_outcomes(void)
{
    struct bytes saved = {keeper.unsaved.at, 0};
    has_traded = false;
    store_begin();
    for (; saved.length < keeper.unsaved.length && store_take_step(); saved.length += sizeof(tp_id))
        save_outcome(id_at(bytes_of(keeper.unsaved), id_count(saved)));
    if (!commit_slice())
        return false;
    if (has_traded)
        finish_trades();
    FOR_EACH_ID (task, saved)
        release_task(task);
    keeper.unsaved.length -= saved.length;
    memmove(keeper.unsaved.at, keeper.unsaved.at + saved.length, keeper.unsaved.length);
    return true;
}

static bool save_outcomes(void)
{
    int rc = 0;
    for (tp_id task; id_count(bytes_of(keeper.unsaved)) < MOST_SLICE_STEPS &&
                     (rc = tp_next(keeper.pool, 0, &task, NULL)) == 0;)
        add_id(&keeper.unsaved, task);
    keeper.is_orphaned = rc == -EPIPE;
    if (keeper.unsaved.length && !save_slice_of_outcomes())
        return false;
    keeper.is_behind |= rc == 0 || keeper.unsaved.length;
    return true;
}

/* With the supervisor dead, the jobs that had started come first. A task that was lost in the queue needs no
 * change to its record: the next pool's keeper resumes that job as it is. */
static bool save_last_outcomes(void)
{
    struct buffer running = {0}, ended = keeper.unsaved;
    struct job job;
    tp_result result;
    keeper.unsaved = (struct buffer){0};
    for (tp_id task; tp_next(keeper.pool, 0, &task, &result) == 0;)
        if (result.outcome != TP_LOST)
            add_id(&ended, task);
    store_select(JOBS_RUNNING, &running);
    FOR_EACH_ID (id, bytes_of(running))
        if (store_read_job(id, &job) && task_of(&job))
            add_id(&keeper.unsaved, task_of(&job));
    uint64_t deadline = tp_deadline(LAST_OUTCOMES_MS);
    bool is_saved = true;
    for (struct bytes rest = bytes_of(ended), part;
         keeper.unsaved.length || (rest.length && tp_now() < deadline);) {
        if (keeper.unsaved.length == 0 &&
            bytes_take(&rest, MIN(rest.length, MOST_SLICE_STEPS * sizeof(tp_id)), &part))
            buffer_add(&keeper.unsaved, part.at, part.length);
        keeper.is_behind = false;
        if (!(is_saved = save_slice_of_outcomes()) && !keeper.is_behind)
            break;
    }
    buffer_free(&running);
    buffer_free(&ended);
    return is_saved;
}

/* Ends a slice of those jobs, and frees the list. Ending one may end others in the list, through --after. */
static bool end_some(struct buffer *ids, enum tp_outcome outcome, const char *reason)
{
    struct job job;
    if (ids->length == 0)
        return store_check() == 0;
    store_begin();
    for (size_t i = 0; i < id_count(bytes_of(*ids)) && store_take_step(); i++)
        if (store_read_job(id_at(bytes_of(*ids), i), &job) && !state_has_ended(job.state))
            store_end(job.id, outcome, 0, 0, reason);
    buffer_free(ids);
    bool is_saved = commit_slice();
    keeper.is_behind |= is_saved; /* until a look finds none */
    return is_saved;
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
    end_some(&dead, TP_LOST, "the submitter that ran it died");
    if (keeper.may_have_callers)
        wake_in(CALLER_CHECK_MS);
}

static bool cancel_waiting(void)
{
    struct buffer ids = {0};
    store_select_some_waiting(&ids);
    sort_ids(&ids);
    return end_some(&ids, TP_CANCELLED, "the pool was stopped");
}

static bool settle_dependants(void)
{
    store_begin();
    store_settle_dependants();
    return commit_slice();
}

static bool do_slices(void)
{
    if (!save_outcomes() || (keeper.recovered_to != ALL_RECOVERED && !recover_slice()) ||
        (store_may_have_unsettled && !settle_dependants()))
        return false;
    if (keeper.may_have_callers)
        check_callers();
    if (keeper.may_have_runs)
        check_runs();
    admit_waiting();
    bool is_saved = tp_pool_info(keeper.pool).stop_mode != TP_STOPPED_FOR_GOOD || cancel_waiting();
    keeper.is_behind |= is_saved && store_may_have_unsettled;
    return is_saved;
}

bool dispatch(void)
{
    char cause[TP_CAUSE_BYTES];
    keeper.wake_at = TP_NEVER;
    keeper.is_behind = false;
    bool is_saved = do_slices();
    if (is_saved && !keeper.is_behind)
        return true;
    snprintf(cause, sizeof cause, "%s", tp_last_error());
    /* After a failure, ended_fd stays readable until it has been emptied, and must not be spun on. */
    keeper.is_orphaned = tp_await_termination(keeper.pool, keeper.is_behind ? 0 : AGAIN_MS / 10) == -EPIPE;
    if (keeper.is_orphaned)
        return save_last_outcomes();
    if (keeper.is_behind)
        wake_in(0);
    tp_fail(EIO, "%s", cause);
    return is_saved;
}
