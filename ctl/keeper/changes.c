/* The requests that change a list of jobs: cancel, edit, retry, forget and mark as reported. Each gets one
 * slice, and its sender asks again for the rest, so others are served in between. Runs in the keeper. */
#include "keeper/keeper.h"

#include "jobs/caller_runs.h"
#include "jobs/log_files.h"
#include "os/error.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

/* A queued job ends here and now. Should a worker have taken its task, it is refused the command. */
static void cancel(const struct job *job, struct buffer *abandoned)
{
    store_ask_cancel(job->id);
    if (job->state == JOB_RUNNING)
        return;
    if (task_of(job))
        add_id(abandoned, task_of(job));
    store_end(job->id, TP_CANCELLED, 0, 0, NULL);
}

static bool can_edit(uint64_t id, struct job *job)
{
    return !is_run(id) && store_read_job(id, job) && (job->state == JOB_QUEUED || job->state == JOB_WAITING);
}

static void edit_job(const struct job *job, const struct edit *edit, struct buffer *abandoned)
{
    store_edit(job->id, edit);
    if (job->state != JOB_QUEUED || !edit->sets_not_before || edit->not_before <= unix_ms())
        return;
    if (task_of(job))
        add_id(abandoned, task_of(job));
    store_requeue(job->id);
}

/* Whether it has added a refusal. */
static bool refuse_whole_edit(struct bytes ids, struct buffer *answer)
{
    struct job job;
    FOR_EACH_ID (id, ids) {
        if (!can_edit(id, &job)) {
            buffer_add(answer, &(struct refusal){id, 0}, sizeof(struct refusal));
            return true;
        }
    }
    return false;
}

static int change_job(enum keeper_verb verb, const struct edit *edit, uint64_t id, struct buffer *abandoned,
                      struct buffer *answer)
{
    struct job job;
    struct refusal refusal = {id, 0};
    bool exists = !is_run(id) && store_read_job(id, &job), has_ended = exists && state_has_ended(job.state);
    if (verb == KEEPER_MARK_REPORTED) {
        store_mark_reported(id, true);
    } else if (verb == KEEPER_CANCEL) {
        if (exists && !has_ended)
            cancel(&job, abandoned);
    } else if (verb == KEEPER_EDIT) {
        if (can_edit(id, &job))
            edit_job(&job, edit, abandoned);
        else
            buffer_add(answer, &refusal, sizeof refusal);
    } else if (verb == KEEPER_RETRY) {
        if (!exists || (has_ended && (refusal.holder = store_retry(id))))
            buffer_add(answer, &refusal, sizeof refusal);
    } else if (!has_ended) {
        buffer_add(answer, &refusal, sizeof refusal);
    } else {
        /* The files first: on a full disk that makes room, and a death leaves none that no record names. */
        if (remove_logs(keeper.dir, id, job.attempts) < 0)
            return -EIO;
        store_forget(id);
    }
    return 0;
}

static int change_slice(struct keeper_head request, struct bytes ids, struct buffer *answer)
{
    if (request.verb == KEEPER_RETRY && tp_pool_info(keeper.pool).state != TP_RUNNING)
        return tp_fail(ESHUTDOWN, "the pool is shutting down");
    struct edit edit = {0};
    if (request.verb == KEEPER_EDIT &&
        (!bytes_take_copy(&ids, &edit, sizeof edit) || edit.priority < -MOST_PRIORITY ||
         edit.priority > MOST_PRIORITY || edit.timeout_ms > LONGEST_TIME_LIMIT_MS ||
         (edit.is_all_or_none && id_count(ids) > MOST_SLICE_STEPS)))
        return tp_fail(EPROTO, "the request is malformed");
    bool needs_settled = request.verb == KEEPER_RETRY || request.verb == KEEPER_FORGET;
    struct buffer abandoned = {0};
    uint64_t done = 0;
    int rc = 0;
    buffer_add(answer, &done, sizeof done);
    store_begin();
    if (edit.is_all_or_none && refuse_whole_edit(ids, answer))
        done = id_count(ids);
    while (rc == 0 && done < id_count(ids) && (!needs_settled || store_settle_dependants()) &&
           (edit.is_all_or_none || store_take_step()))
        rc = change_job(request.verb, &edit, id_at(ids, done++), &abandoned, answer);
    memcpy(answer->at, &done, sizeof done);
    if (rc == 0)
        store_add_receipt(request.token, bytes_of(*answer));
    int commit_rc = store_commit();
    if (commit_rc == 0)
        FOR_EACH_ID (task, bytes_of(abandoned))
            abandon_task(task);
    buffer_free(&abandoned);
    return commit_rc < 0 ? commit_rc : rc;
}

static void interrupt_if_cancelled(uint64_t id)
{
    struct job job;
    if (!store_read_job(id, &job) || !job.cancel_asked || job.state != JOB_RUNNING)
        return;
    pid_t caller = job.caller_ran ? caller_of(keeper.dir, job.token) : -1;
    if (caller > 0)
        kill(caller, SIGTERM);
    else
        tp_cancel(keeper.pool, task_of(&job));
}

/* By the time of a repeat the jobs may have run again, and the change was not meant for that run. */
int change_jobs(struct keeper_head request, struct bytes ids, struct buffer *answer)
{
    int rc = store_find_receipt(&request, answer) ? store_check() : change_slice(request, ids, answer);
    if (rc < 0 || request.verb != KEEPER_CANCEL)
        return rc;
    uint64_t done = id_count(bytes_of(*answer)) ? id_at(bytes_of(*answer), 0) : 0;
    for (size_t i = 0; i < done && i < id_count(ids); i++)
        interrupt_if_cancelled(id_at(ids, i));
    return store_check();
}
