/* tpctl stop: asks the supervisor to shut down, and waits for the pool to end. */
#include "tpctl/commands.h"

#include "cli/link.h"
#include "cli/report.h"
#include "control/home.h"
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

static void print_drained_jobs(const struct tp_answer *answer)
{
    struct tp_drained *tasks;
    if (tp_answer_drained(answer, &tasks) < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
    for (size_t i = 0; i < answer->reply.value; i++)
        if (tasks[i].is_companions)
            printf("%" PRIu64 "\n", tasks[i].tag);
    fflush(stdout);
    free(tasks);
}

static int await_termination(const char *pool, int watch, uint64_t deadline)
{
    if (!tp_await_fd(watch, POLLIN, deadline)) {
        suggest("it goes on stopping; `tpctl stop --now` interrupts what runs");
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
        print_drained_jobs(&answer);
    if (option(arguments, "no-wait"))
        return STATUS_OK;
    if (is_inside_pool(dir)) {
        complain("not waiting, since the pool is waiting for this command");
        return STATUS_OK;
    }
    rc = rc == 0 ? await_termination(arguments->pool, watch, deadline) : 0;
    if (rc == -EPIPE)
        die(STATUS_FAILED, "the supervisor of pool \"%s\" died before the pool had ended", arguments->pool);
    if (supervisor >= 0)
        tp_await_fd(supervisor, POLLIN, tp_deadline(EXIT_TIMEOUT_MS));
    if (rc < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
    return STATUS_OK;
}
