/* Runs in workers. */
#include "jobs/job_task.h"

#include "cli/report.h"
#include "jobs/log_files.h"
#include "jobs/messages.h"
#include "os/clock.h"
#include "os/error.h"
#include "os/fault.h"
#include "runner/place.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

enum { CLAIM_AGAIN_MS = 200 };

static bool is_uninterrupted(void *task)
{
    return !tp_interrupted(task);
}

static struct keeper_link keeper = {.socket = -1, .keeps_waiting = is_uninterrupted};

static int reply_with(tp_task *task, const struct ending *ending)
{
    reply_with_ending(task, ending);
    return end_task_as(task, ending);
}

static int fail_to_start(tp_task *task, const char *why)
{
    struct ending ending = {.code = STATUS_CANNOT_EXECUTE};
    snprintf(ending.reason, sizeof ending.reason, "%s", why);
    return reply_with(task, &ending);
}

/* The keeper has recorded the start before it answers, so no restart can run the job a second time. */
static int claim(tp_task *task, struct tp_task_info info)
{
    struct keeper_head request = {
        .verb = KEEPER_CLAIM, .job = info.tag, .number = info.slot, .token = info.ticket};
    keeper.context = task;
    for (;;) {
        int rc = ask_keeper(&keeper, request, (struct bytes){0}, TP_NEVER);
        if (rc == 0 || rc == -ESRCH || rc == -EBADMSG || tp_interrupted(task))
            return rc;
        /* A full disk or a failing keeper delays the job, but does not fail it. */
        poll(NULL, 0, CLAIM_AGAIN_MS);
    }
}

static void give_gpus(struct job_logs *logs, const char *gpus)
{
    const char *chosen = find_variable(bytes_of(logs->environment), GPU_VARIABLE);
    const char *granted = find_variable(bytes_of(logs->environment), GRANTED_VARIABLE);
    if (*gpus || !chosen || (granted && strcmp(chosen, granted) == 0))
        set_variable(&logs->environment, GPU_VARIABLE, gpus);
    set_variable(&logs->environment, GRANTED_VARIABLE, *gpus ? gpus : NULL);
    logs->command.environment = bytes_of(logs->environment);
}

static int run_job(tp_task *task, const struct grant *grant)
{
    struct job_logs logs;
    struct ending ending;
    struct run run = logged_run(&logs, keeper.dir, grant->job, grant->attempt, &grant->submission);
    if (grant->gpus)
        give_gpus(&logs, grant->gpus);
    run_in_worker(task, &run, &ending);
    /* The time that joining a long log takes is not the command's. */
    tp_task_set_limit(task, 0);
    close_logs(&logs);
    return reply_with(task, &ending);
}

int handle_job(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)in, (void)len;
    struct grant grant;
    keeper.dir = *(const int *)arg;
    if (claim(task, tp_task_info(task)) < 0)
        return fail_to_start(task, tp_interrupted(task) ? "" : tp_last_error());
    TP_FAULT_POINT("job.claimed");
    if (!grant_unpack(&keeper, &grant))
        return fail_to_start(task, "the keeper's reply is malformed");
    if (is_run(grant.job)) {
        /* A reply tells the keeper that a crash was the command's, and not this worker's. */
        tp_reply(task, "", 1);
        return hold_place(task, keeper.dir, -grant.job);
    }
    return grant.job ? run_job(task, &grant) : 0;
}
