/* tpctl run. The command is a worker's child, so that its tree ends whatever becomes of this process. This
 * process lends it its descriptors, and passes signals on. */
#include "tpctl/commands.h"

#include "cli/link.h"
#include "cli/record.h"
#include "cli/report.h"
#include "control/home.h"
#include "jobs/builtins.h"
#include "os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CHECK_PROGRESS_MS = 1000 };

static const int forwarded[] = {SIGINT,  SIGTERM,  SIGHUP,  SIGQUIT, SIGUSR1,
                                SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT, 0};

/* The socket through which the worker calls back, for the signal handler to remove. */
static int scratch_dir;
static char socket_name[RUN_SOCKET_NAME_BYTES];

/* Lists the descriptors that are not close-on-exec. */
static void list_inherited_fds(struct tp_numbers *fds)
{
    tp_list_fds(fds);
    for (size_t i = 0; i < fds->count;)
        if (fcntl(fds->at[i], F_GETFD) != 0)
            fds->at[i] = fds->at[--fds->count];
        else
            i++;
}

static int exit_status(enum tp_outcome outcome, int code, int signal, const char *reason)
{
    if (outcome > TP_TIMEOUT)
        die(STATUS_FAILED, "the command was %s", describe_outcome((int)outcome, 0, 0, reason));
    if (reason && *reason)
        complain("%s", reason);
    if (outcome == TP_TIMEOUT)
        complain("the command ran past its time limit");
    return outcome == TP_TIMEOUT ? STATUS_TIMED_OUT : signal ? 128 + signal : code;
}

/* Runs the command without queueing: the enclosing job or `run` holds a place already. */
static int run_nested(int dir, char *const *words, uint32_t limit_ms, const struct tp_numbers *fds)
{
    struct ending ending;
    if (!limit_ms) {
        execvp(words[0], words);
        explain_exec_failure(words[0], errno, &ending);
        return exit_status(TP_FAILED, ending.code, 0, ending.reason);
    }
    const struct tp_status *status;
    struct buffer passed = {0};
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        die(STATUS_FAILED, "cannot run the command: %m");
    for (size_t i = 0; i < fds->count; i++)
        buffer_add(&passed, &(struct passed_fd){fds->at[i], fds->at[i]}, sizeof(struct passed_fd));
    struct run run = {
        .command = command_from_here(words),
        .fds = (struct passed_fd *)passed.at,
        .fd_count = fds->count,
        .control = pair[0],
        .limit_ms = limit_ms,
        .grace_ms = read_status(dir, &status) == 0 ? status->settings.grace_ms : 0,
    };
    relay_signals(pair[1], forwarded, false);
    enum tp_outcome outcome = run_command(&run, &ending);
    buffer_free(&passed);
    return exit_status(outcome, ending.code, ending.signal, ending.reason);
}

static void give_up_turn(int signal)
{
    unlinkat(scratch_dir, socket_name, 0);
    raise(signal);
}

static int listen_for_worker(int dir, uint64_t token)
{
    run_socket_name(token, socket_name);
    scratch_dir = open_subdir(dir, SCRATCH_DIR);
    if (scratch_dir < 0)
        die(STATUS_FAILED, "cannot create a directory in the pool's: %m");
    static const int fatal[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction before, tidy = {.sa_handler = give_up_turn, .sa_flags = (int)SA_RESETHAND};
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++)
        if (sigaction(fatal[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(fatal[i], &tidy, NULL);
    int listener = tp_listen(scratch_dir, socket_name, SOCK_SEQPACKET);
    if (listener < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
    return listener;
}

/* Returns the worker's connection, or -1 if the task has ended without one. */
static int await_turn(tp_pool *pool, tp_id id, int listener, int ended_fd)
{
    struct pollfd fds[] = {{.fd = listener, .events = POLLIN}, {.fd = ended_fd, .events = POLLIN}};
    for (;;) {
        if (poll(fds, 2, CHECK_PROGRESS_MS) == 0)
            tp_check_progress(pool);
        int worker = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (worker >= 0 && tp_peer(worker) >= 0)
            return worker;
        if (worker >= 0)
            close(worker);
        else if (errno != EAGAIN || tp_next(pool, 0, &id, NULL) != -ETIMEDOUT)
            return -1;
    }
}

static void lend_fds(int worker, const struct tp_numbers *fds)
{
    for (size_t sent = 0, count = BATCH_FDS; count == BATCH_FDS; sent += count) {
        struct fd_batch batch = {0};
        count = MIN(fds->count - sent, BATCH_FDS);
        for (size_t i = 0; i < count; i++)
            batch.numbers[i] = fds->at[sent + i];
        if (tp_send_with_fds(worker, &batch, sizeof batch, NULL, 0, batch.numbers, count) < 0) {
            shutdown(worker, SHUT_RDWR);
            return;
        }
    }
}

/* The command starts once it has its descriptors, and no relayed signal may overtake those. So signals wait
 * until both are in place. */
static void start_turn(int worker, const struct tp_numbers *fds)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    lend_fds(worker, fds);
    relay_signals(worker, forwarded, false);
    sigprocmask(SIG_SETMASK, &before, NULL);
}

static int run_in_pool(const struct arguments *arguments, int dir, uint32_t limit_ms,
                       const struct tp_numbers *fds)
{
    tp_pool *pool = open_pool(arguments->pool, dir);
    struct buffer input = {0};
    uint64_t token = random_token();
    buffer_add(&input, &token, sizeof token);
    command_pack(command_from_here(arguments->operands), &input);

    tp_id id = 0;
    tp_task_options options = {.size = sizeof options, .timeout_ms = limit_ms, .flags = TP_BLOCK};
    int ended_fd = -1, listener = listen_for_worker(dir, token), rc = tp_poll_fd(pool, &ended_fd);
    if (rc == 0)
        rc = tp_submit(pool, RUN_HANDLER, input.at, input.length, &options, &id);
    buffer_free(&input);
    int worker = rc < 0 ? -1 : await_turn(pool, id, listener, ended_fd);
    close(listener);
    unlinkat(scratch_dir, socket_name, 0);
    if (worker >= 0)
        start_turn(worker, fds);
    tp_result result;
    if (rc < 0 || (rc = tp_wait(pool, id, -1, &result)) < 0)
        die_of_submit_error(arguments->pool, rc);
    int status = exit_status(result.outcome, result.code, result.signal, task_reason(&result));
    tp_release(pool, id);
    tp_close(pool);
    return status;
}

int command_run(const struct arguments *arguments)
{
    static struct tp_numbers fds;
    uint32_t limit_ms = time_limit_option(arguments);
    list_inherited_fds(&fds);
    int dir = open_pool_dir(arguments->pool);
    return is_inside_pool(dir) ? run_nested(dir, arguments->operands, limit_ms, &fds)
                               : run_in_pool(arguments, dir, limit_ms, &fds);
}
