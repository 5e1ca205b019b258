/* The built-in handlers for jobs and for `tpctl run`. Runs in workers. */
#include "jobs/builtins.h"

#include "cli/link.h"
#include "cli/report.h"
#include "control/home.h"
#include "jobs/log_files.h"
#include "jobs/messages.h"
#include "os/clock.h"
#include "os/fault.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CLAIM_AGAIN_MS = 200 };

static struct keeper_link keeper = {.socket = -1};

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
    keeper.task = task;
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
    if (!submission_unpack(bytes_of(keeper.body), &job))
        return fail_to_start(task, "the keeper's reply is malformed");
    run_logged(keeper.dir, info.tag, (uint32_t)keeper.reply.number,
               (struct run){.command = &job.command, .control = -1, .task = task}, &ending);
    return reply_with(task, &ending);
}

const char *run_socket_name(uint64_t token, char name[RUN_SOCKET_NAME_BYTES])
{
    snprintf(name, RUN_SOCKET_NAME_BYTES, "run-%016" PRIx64, token);
    return name;
}

static int connect_to_tpctl_run(int dir, uint64_t token)
{
    char name[RUN_SOCKET_NAME_BYTES];
    int scratch = open_subdir(dir, SCRATCH_DIR);
    int socket = tp_connect(scratch, run_socket_name(token, name), SOCK_SEQPACKET);
    unlinkat(scratch, name, 0);
    close(scratch);
    return socket;
}

static bool receive_fds(const tp_task *task, int socket, struct buffer *passed)
{
    for (size_t count = BATCH_FDS; count == BATCH_FDS;) {
        struct fd_batch batch;
        int fds[BATCH_FDS];
        while (poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, -1) < 0)
            if (tp_interrupted(task))
                return false;
        ssize_t received = tp_receive_with_fds(socket, &batch, sizeof batch, NULL, 0, fds, &count);
        for (size_t i = 0; i < count; i++)
            buffer_add(passed, &(struct passed_fd){fds[i], batch.numbers[i]}, sizeof(struct passed_fd));
        if (received != sizeof batch)
            return false;
    }
    return true;
}

int handle_run(tp_task *task, const void *in, size_t len, void *arg)
{
    struct bytes input = {in, len};
    uint64_t token;
    struct command command;
    if (!bytes_take_copy(&input, &token, sizeof token) || !command_unpack(input, &command))
        return fail_to_start(task, "the task holds no command");
    int socket = connect_to_tpctl_run(*(const int *)arg, token);
    if (socket < 0)
        return fail_to_start(task, "the worker cannot reach the process that asked for the command");

    struct buffer passed = {0};
    struct ending ending = {.code = STATUS_CANNOT_EXECUTE,
                            .reason = "the worker cannot take that many descriptors"};
    bool has_fds = receive_fds(task, socket, &passed);
    const struct passed_fd *fds = (struct passed_fd *)passed.at;
    size_t count = passed.length / sizeof *fds;
    if (has_fds)
        run_command(
            &(struct run){
                .command = &command, .fds = fds, .fd_count = count, .control = socket, .task = task},
            &ending);
    while (count--)
        close(fds[count].ours);
    buffer_free(&passed);
    close(socket);
    return reply_with(task, &ending);
}
