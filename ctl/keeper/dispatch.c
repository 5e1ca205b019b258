/* Keeping the records and the pool in step. Runs in the keeper.
 *
 * A task is submitted before its job is recorded as queued, and released after its outcome is. So a record
 * that names a task can always find it, and a task that no record names is nobody's. */
#include "keeper/keeper.h"

#include "jobs/builtins.h"
#include "keeper/schema.h"
#include "keeper/store.h"
#include "shared/clock.h"
#include "shared/fault.h"

#include <errno.h>

enum {
    BATCH = 1024,
    AGAIN_MS = 500, /* after a failure to write or to submit */
    CALLER_CHECK_MS = 200,
    NUDGE_MS = 1000,
};

static void wake_in(uint64_t ms)
{
    uint64_t when = tp_after_ms(tp_now(), ms);
    keeper.wake_at = MIN(keeper.wake_at, when);
}

static bool commit(void)
{
    int rc = ledger_commit();
    if (rc < 0)
        wake_in(store_should_retry(rc) ? 0 : AGAIN_MS);
    return rc == 0;
}

tp_id task_of(const struct job *job)
{
    tp_id task = job->slot == NO_SLOT ? 0 : tp_task_at(keeper.pool, (uint32_t)job->slot);
    return task && tp_job_of(keeper.pool, task) == job->id ? task : 0;
}

static bool job_of(tp_id task, struct job *job)
{
    return ledger_read(tp_job_of(keeper.pool, task), job) && task_of(job) == task;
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
        ledger_end(job->id, TP_LOST, 0, 0, LOST_REASON);
    else if (job->cancel_asked)
        ledger_end(job->id, TP_CANCELLED, 0, 0, NULL);
    else
        SQL("UPDATE jobs SET state = " STATE_WAITING ", ready_at = 0, slot = NULL WHERE id = ?",
            SQL_INT(job->id));
}

/* A new pool has no tasks, and a restarted keeper has its predecessor's. */
static bool recover(void)
{
    struct buffer ids = {0}, strays = {0};
    struct job job;
    keeper.tasks = 0;
    ledger_begin();
    for (uint32_t slot = 0; slot < tp_pool_slots(keeper.pool); slot++) {
        tp_id task = tp_task_at(keeper.pool, slot);
        keeper.tasks += task != 0;
        if (task && !job_of(task, &job))
            add_id(&strays, task);
        else if (task && job.cancel_asked)
            tp_cancel(keeper.pool, task);
    }
    store_collect_ids(QUERY("SELECT id FROM jobs WHERE " IS_UNFINISHED " AND state <> " STATE_WAITING), &ids);
    for (size_t i = 0; i < id_count(bytes_of(ids)); i++)
        if (ledger_read(id_at(bytes_of(ids), i), &job) && !state_has_ended(job.state) && !task_of(&job) &&
            !(job.state == JOB_RUNNING && job.caller_ran))
            recover_job(&job);
    keeper.is_recovered = commit();
    for (size_t i = 0; keeper.is_recovered && i < id_count(bytes_of(strays)); i++)
        abandon_task(id_at(bytes_of(strays), i));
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
    return builtin_reason(result);
}

/* For a task whose job id has been scribbled on, which would leave the job unfinished for ever. */
static bool job_by_slot(tp_id task, struct job *job)
{
    int64_t id = SQL("SELECT id FROM jobs WHERE " IS_UNFINISHED " AND slot = ?", SQL_INT(tp_id_slot(task)));
    return ledger_read((uint64_t)id, job);
}

static void save_outcome(tp_id task)
{
    struct job job;
    tp_result result;
    if (tp_wait(keeper.pool, task, 0, &result) < 0 || !(job_of(task, &job) || job_by_slot(task, &job)))
        return;
    bool is_kept = result.outcome == TP_LOST
                       ? job.state == JOB_QUEUED
                       : result.outcome == TP_CANCELLED && tp_pool_job_fate(keeper.pool) == TP_JOBS_ARE_KEPT;
    if (is_kept && !job.cancel_asked)
        SQL("UPDATE jobs SET state = " STATE_QUEUED ", slot = NULL, started = NULL WHERE id = ?",
            SQL_INT(job.id));
    else if (is_kept)
        ledger_end(job.id, TP_CANCELLED, 0, 0, NULL);
    else
        ledger_end_attempt(&job, result.outcome, result.code, result.signal, reason_for(&job, &result));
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
        ledger_begin();
        for (size_t i = 0; i < id_count(tasks); i++)
            save_outcome(id_at(tasks, i));
        if (!commit())
            return false;
        for (size_t i = 0; i < id_count(tasks); i++)
            tp_release(keeper.pool, id_at(tasks, i));
        keeper.tasks -= id_count(tasks);
        keeper.unsaved.length = 0;
    }
    return true;
}

/* Returns TP_ACCEPTED, TP_MUST_WAIT, -ENODATA if none is ready, or an error. */
static int admit_first(struct buffer *admitted)
{
    sqlite3_stmt *row =
        QUERY("SELECT id, timeout_ms FROM jobs WHERE " IS_WAITING " AND ready_at = 0 ORDER BY id LIMIT 1");
    if (!store_next(row))
        return -ENODATA;
    uint64_t id = (uint64_t)sqlite3_column_int64(row, 0);
    uint32_t timeout_ms = (uint32_t)sqlite3_column_int64(row, 1);
    sqlite3_reset(row);

    tp_id task;
    int verdict = tp_submit_job(keeper.pool, JOB_HANDLER, id, timeout_ms, true, &task);
    if (verdict == TP_ACCEPTED) {
        TP_FAULT_POINT("keeper.admitted");
        keeper.tasks++;
        add_id(admitted, task);
        SQL("UPDATE jobs SET state = " STATE_QUEUED ", slot = ?, ready_at = NULL WHERE id = ?",
            SQL_INT(tp_id_slot(task)), SQL_INT(id));
    }
    return verdict;
}

static int admit_batch(void)
{
    struct buffer admitted = {0};
    int verdict = TP_ACCEPTED;
    ledger_begin();
    SQL("UPDATE jobs SET ready_at = 0 WHERE " IS_WAITING " AND ready_at BETWEEN 1 AND ?",
        SQL_INT(tp_now() / TP_NS_PER_MS));
    while (verdict == TP_ACCEPTED && id_count(bytes_of(admitted)) < BATCH)
        verdict = admit_first(&admitted);
    if (!commit()) {
        for (size_t i = 0; i < id_count(bytes_of(admitted)); i++)
            abandon_task(id_at(bytes_of(admitted), i));
        verdict = -EIO;
    }
    buffer_free(&admitted);
    return verdict;
}

void admit_waiting(void)
{
    if (!ledger_may_have_ready || !keeper.is_recovered || tp_pool_ctl(keeper.pool).state != TP_RUNNING)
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
    uint64_t next_ms = (uint64_t)SQL("SELECT min(ready_at) FROM jobs WHERE " IS_WAITING " AND ready_at > 0");
    if (next_ms)
        keeper.wake_at = MIN(keeper.wake_at, next_ms * TP_NS_PER_MS);
    ledger_may_have_ready = store_check() < 0 || verdict != -ENODATA || next_ms;
}

/* Ends the jobs that a query names, unless an earlier one's end has ended them. */
static bool end_all(struct buffer *ids, enum tp_outcome outcome, const char *reason)
{
    struct job job;
    if (ids->length == 0)
        return store_check() == 0;
    ledger_begin();
    for (size_t i = 0; i < id_count(bytes_of(*ids)); i++)
        if (ledger_read(id_at(bytes_of(*ids), i), &job) && !state_has_ended(job.state))
            ledger_end(job.id, outcome, 0, 0, reason);
    buffer_free(ids);
    return commit();
}

static void check_callers(void)
{
    struct buffer dead = {0};
    keeper.may_have_callers = false;
    for (sqlite3_stmt *row = QUERY("SELECT id, token FROM jobs WHERE " IS_RUNNING " AND caller_ran");
         store_next(row);) {
        keeper.may_have_callers = true;
        if (caller_of(keeper.dir, (uint64_t)sqlite3_column_int64(row, 1)) < 0)
            add_id(&dead, (uint64_t)sqlite3_column_int64(row, 0));
    }
    end_all(&dead, TP_LOST, "the submitter that ran it died");
    if (keeper.may_have_callers)
        wake_in(CALLER_CHECK_MS);
}

static bool cancel_waiting(void)
{
    struct buffer ids = {0};
    store_collect_ids(QUERY("SELECT id FROM jobs WHERE " IS_WAITING), &ids);
    sort_ids(&ids);
    return end_all(&ids, TP_CANCELLED, "the pool was stopped");
}

/* A paused pool with nothing running is idle, and costs nothing until the supervisor tells of its resume. */
static bool may_expect_an_end(void)
{
    if (keeper.tasks == 0 || !tp_pool_ctl(keeper.pool).paused)
        return keeper.tasks > 0;
    return SQL("SELECT 1 FROM jobs WHERE " IS_RUNNING " LIMIT 1") || store_check() < 0;
}

static void nudge_now_and_then(void)
{
    if (!may_expect_an_end())
        return;
    if (tp_now() >= keeper.nudge_at) {
        tp_nudge(keeper.pool);
        keeper.nudge_at = tp_deadline(NUDGE_MS);
    }
    keeper.wake_at = MIN(keeper.wake_at, keeper.nudge_at);
}

bool dispatch(void)
{
    keeper.wake_at = TP_NEVER;
    if (!(keeper.is_recovered || recover()) || !save_outcomes()) {
        /* The feed stays readable until it has been emptied, and must not be spun on. */
        keeper.is_orphaned = tp_await_termination(keeper.pool, AGAIN_MS / 10) == -EPIPE;
        return false;
    }
    if (keeper.may_have_callers)
        check_callers();
    admit_waiting();
    nudge_now_and_then();
    return tp_pool_job_fate(keeper.pool) != TP_JOBS_ARE_CANCELLED || cancel_waiting();
}
