/* Watching a command's process tree, in a worker or in tpctl. The process is a subreaper, so every descendant
 * ends up as its child, however it detaches: the tree is gone exactly when no child is left. */
#include "runner/runner.h"

#include "cli/report.h"
#include "os/clock.h"
#include "os/fault.h"
#include "os/process.h"
#include "private.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LEFTOVER_GRACE_MS = 1000, /* for what a command leaves running when it exits */
    KILL_AGAIN_MS = 10,
};

enum { WATCH_OUT, WATCH_ERR, WATCH_COMMAND, WATCH_CHILDREN, WATCH_CONTROL, WATCH_SUPERVISOR, WATCHES };

struct watch {
    const struct run *run;
    struct ending *ending;
    struct pollfd fds[WATCHES];
    pid_t command; /* 0 once reaped */
    int status;
    struct tp_numbers prior_children; /* children that a module had before */
    struct tp_numbers signalled;      /* those that have had SIGTERM */
    uint64_t deadline, kill_at;
    enum tp_outcome interruption; /* TP_OK: none */
    int capture_error;
};

static void unwatch(struct watch *watch, int which)
{
    if (watch->fds[which].fd >= 0 && which != WATCH_CONTROL)
        close(watch->fds[which].fd);
    watch->fds[which].fd = -1;
}

/* Parents come before their children. */
static void list_tree(const struct watch *watch, struct tp_numbers *tree)
{
    tp_list_children(getpid(), tree);
    for (size_t i = 0; i < tree->count;)
        if (tp_numbers_have(&watch->prior_children, tree->at[i]))
            tree->at[i] = tree->at[--tree->count];
        else
            i++;
    for (size_t i = 0; i < tree->count && tree->count < 65536; i++)
        tp_list_children(tree->at[i], tree);
}

static void signal_tree(struct watch *watch, int signal)
{
    struct tp_numbers tree = {0};
    /* The group first, in one step, so that it cannot fork faster than the walk. */
    if (signal == SIGKILL && watch->command)
        kill(-watch->command, SIGKILL);
    list_tree(watch, &tree);
    for (size_t i = 0; i < tree.count; i++) {
        if (signal == SIGKILL) {
            kill(tree.at[i], SIGKILL);
        } else if (!tp_numbers_have(&watch->signalled, tree.at[i])) {
            tp_numbers_add(&watch->signalled, tree.at[i]);
            kill(tree.at[i], signal);
            kill(tree.at[i], SIGCONT);
        }
    }
    tp_numbers_free(&tree);
}

static void end_tree(struct watch *watch, uint64_t most_grace_ms)
{
    uint64_t grace_ms = watch->run->task ? tp_task_info(watch->run->task).grace_ms : watch->run->grace_ms;
    uint64_t kill_at = tp_after_ms(tp_now(), MIN(grace_ms, most_grace_ms));
    watch->kill_at = MIN(watch->kill_at, kill_at);
    signal_tree(watch, SIGTERM);
}

static void interrupt(struct watch *watch, enum tp_outcome outcome)
{
    if (watch->interruption || !watch->command)
        return;
    watch->interruption = outcome;
    end_tree(watch, UINT64_MAX);
}

/* Returns whether any of the tree is left. */
static bool reap(struct watch *watch)
{
    bool was_running = watch->command;
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
        if (pid == watch->command) {
            watch->status = status;
            watch->command = 0;
            unwatch(watch, WATCH_COMMAND);
        }
    }
    if (pid < 0 || watch->command)
        return pid == 0;
    struct tp_numbers tree = {0};
    list_tree(watch, &tree);
    bool is_left = tree.count > 0 || watch->prior_children.count == 0;
    tp_numbers_free(&tree);
    if (is_left && was_running)
        end_tree(watch, watch->interruption ? UINT64_MAX : LEFTOVER_GRACE_MS);
    return is_left;
}

/* Returns whether there may be more. */
static bool capture(struct watch *watch, enum stream stream)
{
    char bytes[65536];
    ssize_t length = read(watch->fds[stream].fd, bytes, sizeof bytes);
    if (length == 0)
        unwatch(watch, (int)stream);
    /* After a failure the rest is dropped, so that the command still runs to its end. */
    if (length > 0 && !watch->capture_error &&
        !watch->run->capture(watch->run->context, stream, bytes, (size_t)length))
        watch->capture_error = errno;
    return length > 0 || (length < 0 && errno == EINTR);
}

static void obey_control(struct watch *watch)
{
    unsigned char signal = CONTROL_END;
    ssize_t length = read(watch->fds[WATCH_CONTROL].fd, &signal, 1);
    if (length < 0 && (errno == EINTR || errno == EAGAIN))
        return;
    if (length <= 0)
        unwatch(watch, WATCH_CONTROL);
    if (signal == CONTROL_END)
        interrupt(watch, TP_CANCELLED);
    else if (watch->command)
        kill(-watch->command, signal);
}

static void await_event(struct watch *watch)
{
    struct pollfd *fds = watch->fds;
    uint64_t now = tp_now();
    if (watch->run->task && tp_interrupted(watch->run->task))
        interrupt(watch, TP_CANCELLED);
    if (now >= watch->deadline) {
        watch->deadline = TP_NEVER;
        interrupt(watch, TP_TIMEOUT);
    }
    if (now >= watch->kill_at) {
        signal_tree(watch, SIGKILL);
        watch->kill_at = tp_after_ms(now, KILL_AGAIN_MS);
    }
    if (poll(fds, WATCHES, tp_ms_until(MIN(watch->deadline, watch->kill_at))) <= 0)
        return;
    for (enum stream stream = 0; stream < STREAMS; stream++)
        if (fds[stream].revents)
            capture(watch, stream);
    if (fds[WATCH_CHILDREN].revents &&
        read(fds[WATCH_CHILDREN].fd, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)) < 0)
        return;
    if (fds[WATCH_CONTROL].revents)
        obey_control(watch);
    if (fds[WATCH_SUPERVISOR].revents) {
        unwatch(watch, WATCH_SUPERVISOR);
        watch->kill_at = 0;
    }
}

static pid_t spawn_captured(struct watch *watch)
{
    struct passed_fd fds[] = {
        {-1, STDOUT_FILENO}, {-1, STDERR_FILENO}, {open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO}};
    for (enum stream stream = 0; stream < STREAMS; stream++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) == 0) {
            fcntl(ends[0], F_SETFL, O_NONBLOCK);
            watch->fds[stream].fd = ends[0];
            fds[stream].ours = ends[1];
        }
    }
    pid_t pid = spawn_command(watch->run->command, fds, 3, watch->ending);
    for (int i = 0; i < 3; i++)
        close_fd(&fds[i].ours);
    return pid;
}

static void run_to_end(struct watch *watch)
{
    const struct run *run = watch->run;
    if (waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0)
        tp_list_children(getpid(), &watch->prior_children);
    pid_t pid = run->capture ? spawn_captured(watch)
                             : spawn_command(run->command, run->fds, run->fd_count, watch->ending);
    if (pid < 0)
        return;
    TP_FAULT_POINT("runner.spawned");
    watch->command = pid;
    /* A pidfd as well as SIGCHLD, since a module's thread may take the signal. */
    watch->fds[WATCH_COMMAND].fd = (int)syscall(SYS_pidfd_open, pid, 0);
    do
        await_event(watch);
    while (reap(watch));
    TP_FAULT_POINT("runner.tree_gone");

    for (enum stream stream = 0; stream < STREAMS; stream++)
        while (watch->fds[stream].fd >= 0 && capture(watch, stream))
            continue;
    watch->ending->code = WIFEXITED(watch->status) ? WEXITSTATUS(watch->status) : 0;
    watch->ending->signal = WIFSIGNALED(watch->status) ? WTERMSIG(watch->status) : 0;
    if (watch->capture_error) {
        snprintf(watch->ending->reason, REASON_BYTES, "its output could not be kept: %s",
                 strerror(watch->capture_error));
        if (watch->status == 0)
            watch->ending->code = STATUS_FAILED;
    }
}

/* With its supervisor dead, only the worker can end the tree, so meanwhile that death must not kill it.
 * SIGCONT gets even a stopped worker to its poll. */
static void outlast_supervisor(struct watch *watch)
{
    pid_t supervisor = getppid();
    watch->fds[WATCH_SUPERVISOR].fd = (int)syscall(SYS_pidfd_open, supervisor, 0);
    if (watch->fds[WATCH_SUPERVISOR].fd >= 0)
        prctl(PR_SET_PDEATHSIG, SIGCONT);
    run_to_end(watch);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor)
        _exit(STATUS_FAILED);
}

enum tp_outcome run_command(const struct run *run, struct ending *ending)
{
    struct watch watch = {
        .run = run,
        .ending = ending,
        .deadline = run->limit_ms ? tp_deadline(run->limit_ms) : TP_NEVER,
        .kill_at = TP_NEVER,
    };
    for (int i = 0; i < WATCHES; i++)
        watch.fds[i] = (struct pollfd){.fd = i == WATCH_CONTROL ? run->control : -1, .events = POLLIN};
    *ending = (struct ending){0};

    struct sigaction old_action;
    sigset_t blocked, old_mask;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &old_action);
    sigprocmask(SIG_BLOCK, &blocked, &old_mask);
    watch.fds[WATCH_CHILDREN].fd = signalfd(-1, &blocked, SFD_CLOEXEC | SFD_NONBLOCK);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    if (run->task)
        outlast_supervisor(&watch);
    else
        run_to_end(&watch);

    sigprocmask(SIG_SETMASK, &old_mask, NULL);
    sigaction(SIGCHLD, &old_action, NULL);
    for (int i = 0; i < WATCHES; i++)
        unwatch(&watch, i);
    tp_numbers_free(&watch.prior_children);
    tp_numbers_free(&watch.signalled);
    return watch.interruption ? watch.interruption
           : ending->signal   ? TP_CRASHED
           : ending->code     ? TP_FAILED
                              : TP_OK;
}

int end_task_as(tp_task *task, const struct ending *ending)
{
    tp_task_crashed(task, ending->signal);
    return ending->code;
}

const char *task_reason(const tp_result *result)
{
    const char *reason = result->data;
    if (result->len == 0)
        return result->outcome == TP_CRASHED ? "the worker that ran it died" : NULL;
    return *reason && memchr(reason, '\0', result->len) ? reason : NULL;
}

static int relay_socket;
static bool relays_as_end;

static void relay(int signal)
{
    int error = errno;
    /* A process group with no terminal ignores SIGTSTP. */
    unsigned char byte = relays_as_end ? CONTROL_END : signal == SIGTSTP ? SIGSTOP : (unsigned char)signal;
    send(relay_socket, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (signal == SIGTSTP)
        raise(SIGSTOP);
    errno = error;
}

void relay_signals(int socket, const int *signals, bool as_end)
{
    relay_socket = socket;
    relays_as_end = as_end;
    for (struct sigaction before; *signals; signals++)
        if (sigaction(*signals, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(*signals, &(struct sigaction){.sa_handler = relay, .sa_flags = SA_RESTART}, NULL);
}
