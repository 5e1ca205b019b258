/* What tpctl and workers ask of the keeper. Each answer follows its commit, and each request is safe to
 * repeat: its job's record or a receipt shows that it has been carried out. */
#include "keeper/keeper.h"

#include "os/error.h"
#include "os/fault.h"

#include <errno.h>
#include <inttypes.h>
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
        return store_check();
    int rc, has_unmet_needs = check_needs(submission.options.after);
    uint64_t id = store_next_id();
    if ((rc = has_unmet_needs) < 0 || (rc = store_check()) < 0 || (rc = store_prepare_to_add()) < 0)
        return rc;

    /* Jobs that are waiting already get any room in the queue before this one. While that takes many slices,
     * it waits behind them. */
    if (!keeper.is_admitting)
        admit_waiting();
    bool must_wait = has_unmet_needs || keeper.is_admitting;
    tp_id task = 0;
    int verdict = submission.runs_here ? TP_RUN_HERE : TP_ACCEPTED;
    if (!submission.runs_here && (!must_wait || tp_pool_info(keeper.pool).state != TP_RUNNING)) {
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
    buffer_add(packed, "\0", 2);
    answer->job = request.job;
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

static int carry_out(struct keeper_head request, struct bytes body, struct keeper_head *answer,
                     struct buffer *answer_body)
{
    switch (request.verb) {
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
        return store_empty_log();
    default:
        return malformed();
    }
}

void serve_request(struct peer *peer, struct keeper_head request, struct bytes body)
{
    if (request.verb == KEEPER_AWAIT || request.verb == KEEPER_PING || request.verb == KEEPER_FLUSH) {
        start_awaiting(peer, request.verb);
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
