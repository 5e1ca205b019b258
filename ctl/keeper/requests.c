/* What tpctl and workers ask of the keeper. Each answer follows its commit, and each request is safe to
 * repeat: its job's record or a receipt shows that it has been carried out. */
#include "keeper/keeper.h"

#include "cli/report.h"
#include "jobs/caller_runs.h"
#include "jobs/log_files.h"
#include "os/error.h"
#include "os/fault.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static int malformed(void)
{
    return tp_fail(EPROTO, "the request is malformed");
}

/* Returns 1 if any job in an --after list is not ok yet, 0 if all are, or an error. */
static int check_needs(struct bytes ids)
{
    bool has_unmet_needs = false;
    FOR_EACH_ID (id, ids) {
        struct job job;
        if (!store_read_job(id, &job))
            return store_check() < 0 ? -EIO : tp_fail(EINVAL, "--after: there is no job %" PRIu64, id);
        has_unmet_needs |= job.state != TP_OK;
    }
    return has_unmet_needs;
}

/* Fills in the answer that a submit had the first time, if it has been carried out. */
static bool recall_submit(struct keeper_head request, struct keeper_head *answer)
{
    struct job job;
    struct buffer receipt = {0};
    if (request.is_repeat && store_read_job(store_job_with_token(request.token), &job)) {
        answer->job = job.id;
        answer->number = job.caller_ran && job.state == JOB_RUNNING ? TP_RUN_HERE
                         : job.state == TP_DISCARDED                ? TP_DISCARD
                                                                    : TP_ACCEPTED;
    } else if (store_find_receipt(&request, &receipt) && id_count(bytes_of(receipt))) {
        answer->job = id_at(bytes_of(receipt), 0);
    }
    buffer_free(&receipt);
    return answer->job;
}

static int record_job(uint64_t id, const struct submission *submission, uint64_t token, int verdict,
                      tp_id task)
{
    bool is_waiting = verdict == TP_ACCEPTED && !task;
    store_begin();
    store_add(id, submission, token, is_waiting ? JOB_WAITING : JOB_QUEUED,
              task ? (int64_t)slot_of(task) : NO_SLOT);
    if (verdict == TP_DISCARD)
        store_end(id, TP_DISCARDED, 0, 0,
                  tp_pool_info(keeper.pool).state == TP_RUNNING ? "the pool was full"
                                                                : "the pool was shutting down");
    if (verdict == TP_RUN_HERE)
        store_start(id, 0, true);
    keeper.may_have_callers |= verdict == TP_RUN_HERE;
    keeper.tasks += task != 0;
    int rc = store_commit();
    if (rc < 0 && task)
        abandon_task(task);
    return rc;
}

static int submit(struct keeper_head request, struct bytes body, struct keeper_head *answer)
{
    struct submission submission;
    if (!submission_unpack(body, &submission))
        return malformed();
    const char *key = submission.options.unique_key;
    if (recall_submit(request, answer) || (key && (answer->job = store_job_with_key(key))))
        return 0;
    int rc, has_unmet_needs = check_needs(submission.options.after);
    uint64_t id = store_next_id();
    if ((rc = has_unmet_needs) < 0 || (rc = store_check()) < 0 || (rc = store_prepare_to_add()) < 0)
        return rc;
    if (!keeper.is_recovered)
        return tp_fail(EIO, "the job store cannot be written to at present");

    /* Jobs that are waiting already get any room in the queue before this one. */
    admit_waiting();
    tp_id task = 0;
    int verdict = submission.runs_here ? TP_RUN_HERE : TP_ACCEPTED;
    if (!submission.runs_here && (!has_unmet_needs || tp_pool_info(keeper.pool).state != TP_RUNNING)) {
        verdict = offer_job(id, true, &task);
        TP_FAULT_POINT("keeper.submitted");
    }
    if (verdict < 0)
        return tp_fail(-verdict, "cannot queue the job: %s",
                       verdict == -ENOSPC || verdict == -ENOMEM ? tp_last_error() : strerror(-verdict));
    answer->number = (uint64_t)verdict;
    if (verdict == TP_MUST_WAIT || (verdict == TP_RUN_HERE && !submission.runs_here))
        return 0;
    answer->job = id;
    return record_job(id, &submission, request.token, verdict, verdict == TP_ACCEPTED ? task : 0);
}

static int claim(struct keeper_head request, struct keeper_head *answer, struct buffer *packed)
{
    struct job job = {0};
    store_begin();
    /* A claim may wait in the socket until its task has ended, and the job's next task has the same slot. */
    bool is_its_task = store_read_job(request.job, &job) && job.slot == (int64_t)request.number &&
                       task_of(&job) && tp_id_info(keeper.pool, task_of(&job)).ticket == request.token;
    bool is_granted = is_its_task && (job.state == JOB_QUEUED || job.claim == request.token) &&
                      store_pack_submission(job.id, packed);
    if (is_granted && job.state == JOB_QUEUED)
        store_start(job.id, request.token, false);
    answer->number = job.attempts + (job.state == JOB_QUEUED);
    int rc = store_commit();
    return rc < 0 || is_granted ? rc : tp_fail(ESRCH, "the job's record is missing");
}

static int end_attempt(struct keeper_head request, struct bytes body)
{
    struct ending ending;
    if (!bytes_take_copy(&body, &ending, sizeof ending) || request.number > TP_CANCELLED)
        return malformed();
    ending.reason[sizeof ending.reason - 1] = '\0';
    store_begin();
    store_end_caller_attempt(request.job, (enum tp_outcome)request.number, &ending);
    return store_commit();
}

static void record_cancel(struct bytes ids)
{
    struct job job;
    FOR_EACH_ID (id, ids)
        store_ask_cancel(id);
    FOR_EACH_ID (id, ids)
        if (store_read_job(id, &job) && !state_has_ended(job.state) && job.state != JOB_RUNNING &&
            !task_of(&job))
            store_end(id, TP_CANCELLED, 0, 0, NULL);
}

static int interrupt_cancelled(struct bytes ids)
{
    struct job job;
    /* In reverse order, or a worker freed by one cancel could start a job that is yet to be cancelled. */
    for (size_t i = id_count(ids); i-- > 0;) {
        if (!store_read_job(id_at(ids, i), &job) || !job.cancel_asked)
            continue;
        pid_t caller = job.state == JOB_RUNNING && job.caller_ran ? caller_of(keeper.dir, job.token) : -1;
        if (caller > 0)
            kill(caller, SIGTERM);
        else
            tp_cancel(keeper.pool, task_of(&job));
    }
    return store_check();
}

static void forget(struct bytes ids)
{
    struct job job;
    FOR_EACH_ID (id, ids) {
        if (!store_read_job(id, &job) || !state_has_ended(job.state))
            continue;
        /* The files first: on a full disk that makes room, and a death leaves none that no record names. */
        remove_logs(keeper.dir, id, job.attempts);
        store_forget(id);
    }
}

static int erase(void)
{
    store_begin();
    store_forget_unused_environments();
    int rc = store_commit();
    return rc < 0 ? rc : store_empty_log();
}

static int record_change(struct keeper_head request, struct bytes ids, struct buffer *answer)
{
    if (request.verb == KEEPER_RETRY && tp_pool_info(keeper.pool).state != TP_RUNNING)
        return tp_fail(ESHUTDOWN, "the pool is shutting down");
    store_begin();
    if (request.verb == KEEPER_CANCEL)
        record_cancel(ids);
    else if (request.verb == KEEPER_RETRY)
        store_retry(ids, answer);
    else if (request.verb == KEEPER_FORGET)
        forget(ids);
    else
        store_mark_reported(ids, true);
    store_add_receipt(request.token, bytes_of(*answer));
    return store_commit();
}

/* By the time of a repeat the jobs may have run again, and the change was not meant for that run. */
static int change_jobs(struct keeper_head request, struct bytes ids, struct buffer *answer)
{
    int rc = store_find_receipt(&request, answer) ? 0 : record_change(request, ids, answer);
    if (rc == 0 && request.verb == KEEPER_CANCEL)
        rc = interrupt_cancelled(ids);
    if (rc == 0)
        admit_waiting();
    return rc;
}

static struct bytes awaited_ids(const struct peer *peer)
{
    return (struct bytes){peer->in.at + sizeof(struct keeper_head),
                          peer->in.length - sizeof(struct keeper_head)};
}

static void answer_if_all_ended(struct peer *peer)
{
    if (peer->awaited == 0)
        reply(peer, (struct keeper_head){0},
              (struct bytes){(char *)peer->outcomes, id_count(awaited_ids(peer))});
}

static void await(struct peer *peer, struct bytes ids)
{
    peer->outcomes = must(malloc(id_count(ids) + 1));
    peer->awaited = 0;
    TAILQ_INSERT_TAIL(&keeper.awaiting, peer, awaiting_link);
    store_begin();
    for (size_t i = 0; i < id_count(ids); i++) {
        struct job job = {.state = OUTCOME_FORGOTTEN};
        peer->awaited += store_read_job(id_at(ids, i), &job) && !state_has_ended(job.state);
        peer->outcomes[i] = (unsigned char)job.state;
    }
    int rc = store_commit();
    if (rc < 0)
        reply_with_error(peer, rc);
    else
        answer_if_all_ended(peer);
}

void notify_waiters(uint64_t id, enum tp_outcome outcome)
{
    /* If the pool has died, the waiter should learn that instead. It will when this process hangs up. */
    if (outcome == TP_LOST && tp_await_termination(keeper.pool, 0) == -EPIPE)
        return;
    for (struct peer *next, *peer = TAILQ_FIRST(&keeper.awaiting); peer; peer = next) {
        next = TAILQ_NEXT(peer, awaiting_link);
        struct bytes ids = awaited_ids(peer);
        const char *found = bsearch(&id, ids.at, id_count(ids), sizeof id, compare_ids);
        unsigned char *known = found ? &peer->outcomes[(size_t)(found - ids.at) / sizeof id] : NULL;
        if (known && !state_has_ended(*known) && *known != OUTCOME_FORGOTTEN) {
            *known = (unsigned char)outcome;
            peer->awaited--;
            answer_if_all_ended(peer);
        }
    }
}

void stop_awaiting(struct peer *peer)
{
    if (peer->outcomes)
        TAILQ_REMOVE(&keeper.awaiting, peer, awaiting_link);
    free(peer->outcomes);
    peer->outcomes = NULL;
}

static int carry_out(struct keeper_head request, struct bytes body, struct keeper_head *answer,
                     struct buffer *answer_body)
{
    switch (request.verb) {
    case KEEPER_PING:
        return 0;
    case KEEPER_SUBMIT:
        return submit(request, body, answer);
    case KEEPER_CLAIM:
        return claim(request, answer, answer_body);
    case KEEPER_END_ATTEMPT:
        return end_attempt(request, body);
    case KEEPER_CANCEL:
    case KEEPER_RETRY:
    case KEEPER_FORGET:
    case KEEPER_MARK_REPORTED:
        return change_jobs(request, body, answer_body);
    case KEEPER_ERASE:
        return erase();
    default:
        return malformed();
    }
}

void serve_request(struct peer *peer, struct keeper_head request, struct bytes body)
{
    if (request.verb == KEEPER_AWAIT) {
        await(peer, body);
        return;
    }
    struct keeper_head answer = {0};
    struct buffer answer_body = {0};
    int rc;
    /* The room that is made on a full disk is for jobs that have been accepted. */
    do {
        answer_body.length = 0;
        rc = carry_out(request, body, &answer, &answer_body);
    } while (request.verb != KEEPER_SUBMIT && store_should_retry(rc));
    if (rc < 0)
        reply_with_error(peer, rc);
    else
        reply(peer, answer, bytes_of(answer_body));
    buffer_free(&answer_body);
}
