/* Runs in workers. */
#include "jobs/job_task.h"

#include "cli/report.h"
#include "jobs/log_files.h"
#include "jobs/messages.h"
#include "os/clock.h"
#include "os/error.h"
#include "os/fault.h"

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
    /* With shared memory full the reason is dropped, and the outcome stays what it is. */
    if (tp_reply(task, ending->reason, strlen(ending->reason) + 1) < 0)
        tp_reply(task, "", 1);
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

int handle_job(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)in, (void)len;
    struct tp_task_info info = tp_task_info(task);
    struct submission job;
    struct ending ending;
    keeper.dir = *(const int *)arg;
    if (claim(task, info) < 0)
        return fail_to_start(task, tp_interrupted(task) ? "" : tp_last_error());
    TP_FAULT_POINT("job.claimed");
    if (!submission_unpack((struct bytes){keeper.body.at + 2, keeper.body.length - 2}, &job))
        return fail_to_start(task, "the keeper's reply is malformed");
    struct job_logs logs;
    struct run run = logged_run(&logs, keeper.dir, info.tag, (uint32_t)keeper.reply.number, &job);
    run_in_worker(task, &run, &ending);
    close_logs(&logs);
    return reply_with(task, &ending);
}
