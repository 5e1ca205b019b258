/* What tpctl and workers ask of the keeper. Each answer follows its commit, and each request is safe to
 * repeat: its job's record or a receipt shows that it has been carried out. */
#include "keeper/keeper.h"

#include "jobs/input_file.h"
#include "jobs/log_files.h"
#include "os/error.h"
#include "os/fault.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static int malformed(void)
{
    return tp_fail(EPROTO, "the request is malformed");
}

/* Returns 1 if the job has to wait for any in the list, 0 if not, or an error. */
static int check_after(struct bytes ids, bool takes_any)
{
    bool has_unmet_needs = false;
    FOR_EACH_ID (id, ids) {
        struct job job;
        if (is_run(id) || !store_read_job(id, &job))
            return store_check() < 0
                       ? -EIO
                       : tp_fail(EINVAL, "--after%s: there is no job %" PRIu64, takes_any ? "-any" : "", id);
        has_unmet_needs |= takes_any ? !state_has_ended(job.state) : job.state != TP_OK;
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

static int commit_job(uint64_t id, const struct submission *submission, uint64_t token, int verdict,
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
        store_start(id, true);
    if (task && tp_id_info(keeper.pool, task).was_handed && !keeper.claim_count)
        store_put_first(id);
    keeper.may_have_callers |= verdict == TP_RUN_HERE;
    return store_commit();
}

static int record_job(uint64_t id, const struct submission *submission, uint64_t token, int verdict,
                      tp_id task)
{
    int rc = commit_job(id, submission, token, verdict, task);
    /* On a small disk, it may be the store's own log that has taken the room. */
    if (rc == -ENOSPC && store_empty_log() == 0 && (rc = store_prepare_to_add()) == 0)
        rc = commit_job(id, submission, token, verdict, task);
    if (rc < 0 && task)
        abandon_task(task);
    if (rc < 0 && submission->options.has_stdin)
        remove_logs(keeper.dir, id, 0);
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
    const struct job_options *options = &submission.options;
    int rc, after = 0, after_any = 0;
    uint64_t id = store_next_id();
    if ((rc = check_request(options)) < 0 || (rc = after = check_after(options->after, false)) < 0 ||
        (rc = after_any = check_after(options->after_any, true)) < 0 || (rc = store_check()) < 0 ||
        (rc = store_prepare_to_add()) < 0)
        return rc;

    /* Jobs that are waiting already get any room in the queue before this one. While that takes many slices,
     * it waits behind them. */
    if (!keeper.is_admitting)
        admit_waiting();
    bool must_wait = after || after_any || keeper.is_admitting || options->not_before > unix_ms() ||
                     !can_be_promised(options);
    tp_id task = 0;
    int verdict = submission.runs_here ? TP_RUN_HERE : TP_ACCEPTED;
    if (!submission.runs_here && (!must_wait || tp_pool_info(keeper.pool).state != TP_RUNNING)) {
        verdict = offer_job(id, true, &task);
        TP_FAULT_POINT("keeper.submitted");
    }
    if (verdict < 0)
        return tp_fail(-verdict, "cannot queue the job: %s",
                       verdict == -ENOSPC || verdict == -ENOMEM ? tp_last_error() : strerror(-verdict));
    /* Its submitter has no slots or resources to give it. */
    if (verdict == TP_RUN_HERE && (options->slots > 1 || options->needs || options->gpu_count))
        verdict = TP_ACCEPTED;
    answer->number = (uint64_t)verdict;
    if (verdict == TP_MUST_WAIT || (verdict == TP_RUN_HERE && !submission.runs_here))
        return 0;
    if (options->has_stdin && (rc = adopt_input(keeper.dir, request.token, id, keeper.syncs)) < 0) {
        if (task)
            abandon_task(task);
        return rc;
    }
    answer->job = id;
    return record_job(id, &submission, request.token, verdict, task);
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

static int carry_out(struct peer *peer, struct keeper_head request, struct bytes body,
                     struct keeper_head *answer, struct buffer *answer_body)
{
    switch (request.verb) {
    case KEEPER_SUBMIT:
        return submit(request, body, answer);
    case KEEPER_ENTER:
        return enter_run(peer, -request.token, body, answer, answer_body);
    case KEEPER_LEAVE:
        return end_run(-request.token);
    case KEEPER_USAGE:
        return describe_usage(answer_body);
    case KEEPER_READ_RESOURCES:
        return read_resources();
    case KEEPER_END_ATTEMPT:
        return end_attempt(request, body);
    case KEEPER_CANCEL:
    case KEEPER_EDIT:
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
    if (request.verb == KEEPER_CLAIM) {
        take_claim(peer, request);
        return;
    }
    struct keeper_head answer = {0};
    struct buffer answer_body = {0};
    int rc;
    /* The room that is made on a full disk is for jobs that have been accepted. */
    do {
        answer_body.length = 0;
        rc = carry_out(peer, request, body, &answer, &answer_body);
    } while (request.verb != KEEPER_SUBMIT && store_should_retry(rc));
    if (rc < 0)
        reply_with_error(peer, rc);
    else
        reply(peer, answer, bytes_of(answer_body));
    buffer_free(&answer_body);
}
