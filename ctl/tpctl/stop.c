/* tpctl stop: asks the supervisor to shut down, and waits for the pool to end. */
#include "tpctl/commands.h"

#include "cli/link.h"
#include "cli/report.h"
#include "control/home.h"
#include "jobs/messages.h"
#include "os/clock.h"
#include "os/process.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A supervisor that has answered its last request has only its exit left to do. */
enum { EXIT_TIMEOUT_MS = 5000, LEAST_ANSWER_MS = 1000 };

/* The jobs that --now took out of the queue, until their ids are printed. */
static struct buffer drained;
static char why_unrecorded[TP_CAUSE_BYTES];

static void print_drained_jobs(void)
{
    FOR_EACH_ID (id, bytes_of(drained))
        printf("%" PRIu64 "\n", id);
    fflush(stdout);
    buffer_free(&drained);
}

/* Prints them once the keeper has recorded them as cancelled. Else it takes the pool's end to tell. */
static void confirm_drained_jobs(int dir, const struct tp_answer *answer, uint64_t deadline)
{
    struct tp_drained *tasks;
    struct keeper_link link = {.dir = dir, .socket = -1};
    if (tp_answer_drained(answer, &tasks) < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
    for (size_t i = 0; i < answer->reply.value; i++)
        if (tasks[i].is_companions)
            add_id(&drained, tasks[i].tag);
    free(tasks);
    if (drained.length == 0)
        return;
    int rc = ask_keeper(&link, (struct keeper_head){.verb = KEEPER_FLUSH}, (struct bytes){0}, deadline);
    close_keeper_link(&link);
    /* Another release's keeper cannot be asked. */
    if (rc == 0 || rc == -EPROTO)
        print_drained_jobs();
    else if (rc != -ENOENT)
        snprintf(why_unrecorded, sizeof why_unrecorded, "%s", tp_last_error());
}

static _Noreturn void die_unrecorded(const char *what, bool now)
{
    if (why_unrecorded[0])
        complain("%s", why_unrecorded);
    if (now)
        suggest("jobs may run at the next start: once the store can be written, run `%s start --paused` and "
                "`%s stop --now`",
                tpctl_here, tpctl_here);
    else
        suggest("its disk may be full, or the file \"" TP_OUTPUT_FILE "\" in its directory says why");
    die(STATUS_FAILED, "%s", what);
}

static int await_termination(const char *pool, int watch, uint64_t deadline)
{
    if (!tp_await_fd(watch, POLLIN, deadline)) {
        suggest("it goes on stopping; `%s stop --now` interrupts what runs", tpctl_here);
        die(STATUS_TIMED_OUT, "timed out waiting for pool \"%s\" to end", pool);
    }
    return tp_answer_receive(watch, &(struct tp_answer){0});
}

int command_stop(const struct arguments *arguments)
{
    bool now = option(arguments, "now"), keep = option(arguments, "keep");
    uint64_t deadline = deadline_option(arguments);
    if (now && keep)
        misuse(arguments, "--now cancels the jobs and --keep keeps them: give one of the two");

    int dir = tp_open_pool_dir(arguments->pool, false);
    int watch = dir < 0 ? dir : tp_reach_supervisor(dir, deadline);
    if (watch == -ENOENT)
        return STATUS_OK;
    if (watch == -ETIMEDOUT)
        die(STATUS_TIMED_OUT, "%s", tp_last_error());
    if (watch < 0)
        die_of_pool_error(arguments->pool, watch);
    /* Asked first, since an idle pool ends at once, and silence then could not be told from a death. */
    int supervisor = tp_open_pidfd(tp_peer(watch));
    tp_request_send(watch, (struct tp_request){.verb = TP_ASK_TERMINATION});

    struct tp_answer answer = {0};
    struct tp_request request = {.verb = now || keep ? TP_ASK_SHUTDOWN_NOW : TP_ASK_SHUTDOWN,
                                 .argument = keep};
    int rc =
        ask_pool(dir, request, &answer,
                 deadline == TP_NEVER ? request_deadline() : MAX(deadline, tp_deadline(LEAST_ANSWER_MS)));
    if (rc == -ETIMEDOUT && deadline != TP_NEVER)
        die(STATUS_TIMED_OUT, "%s", tp_last_error());
    /* Only the supervisor's hanging up shows that it has gone, since its files may just have been removed. */
    if (rc == -ENOENT && !tp_await_fd(watch, POLLIN, tp_deadline(EXIT_TIMEOUT_MS)))
        die(STATUS_FAILED, "the supervisor of pool \"%s\" (pid %d) can no longer be reached: SIGTERM ends it",
            arguments->pool, tp_peer(watch));
    if (rc < 0 && rc != -ENOENT)
        die_of_pool_error(arguments->pool, rc);
    if (now)
        confirm_drained_jobs(dir, &answer, MAX(deadline, tp_deadline(LEAST_ANSWER_MS)));
    bool waits = !option(arguments, "no-wait");
    if (waits && is_inside_pool(dir)) {
        complain("not waiting, since the pool is waiting for this command");
        waits = false;
    }
    if (!waits && why_unrecorded[0])
        die_unrecorded("the pool is stopping, but the jobs are not on record as cancelled", now);
    if (!waits && drained.length == 0)
        return STATUS_OK;
    rc = rc == 0 ? await_termination(arguments->pool, watch, deadline) : 0;
    if (rc == -EPIPE)
        die(STATUS_FAILED, "the supervisor of pool \"%s\" died before the pool had ended", arguments->pool);
    if (supervisor >= 0)
        tp_await_fd(supervisor, POLLIN, tp_deadline(EXIT_TIMEOUT_MS));
    if (rc == -EIO)
        die_unrecorded(tp_last_error(), now);
    print_drained_jobs();
    if (rc < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
    return STATUS_OK;
}
