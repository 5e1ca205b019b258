/* A signal that comes just as `run` starts its command is not lost, and arrives once. The test holds one
 * process at its Nth system call, for every N, while the others go as far as they can. Then it signals. */
#include "os/process.h"
#include "support/harness.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

/* Each is the child of the one before. The command is held only before its exec. */
enum role { RUN, GUARDIAN, COMMAND, ROLES };
static const char *const role_names[ROLES] = {"run", "the guardian", "the command"};

enum { SYSCALL_STOP = SIGTRAP | 0x80 };

static pid_t run;
static int terminal;
static char scene[100];

#define EVENTUALLY(condition, complaint)                                           \
    for (uint64_t give_up_at = tp_deadline(PATIENCE_MS); !(condition); usleep(50)) \
        if (tp_now() > give_up_at)                                                 \
    ck_abort_msg("%s: %s", scene, complaint)

static const char *logged(void)
{
    static char text[100];
    int fd = open("signals", O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, sizeof text - 1);
    text[MAX(length, 0)] = '\0';
    if (fd >= 0)
        close(fd);
    return text;
}

/* In the foreground of a terminal of its own, and stopped after its exec. */
static void start_traced_run(void)
{
    unlink("signals");
    terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    ck_assert(terminal >= 0 && unlockpt(terminal) == 0);
    run = fork();
    ck_assert_int_ge(run, 0);
    if (run == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        tp_reset_signals(NULL);
        if (setsid() > 0 && dup2(open(ptsname(terminal), O_RDWR | O_CLOEXEC), STDIN_FILENO) == 0 &&
            ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0)
            execl(TPCTL, "tpctl", "run", SIGNAL_LOG, "signals", NULL);
        _exit(127);
    }
    int status;
    ck_assert_msg(waitpid(run, &status, 0) == run && WIFSTOPPED(status), "cannot trace run");
}

/* Lets a stopped process go on to its next stop, and returns that stop's code. Returns 0 if it sleeps instead
 * with the command ready, for then the start is over. */
static int resume(pid_t pid, enum __ptrace_request how, long signal)
{
    int status;
    ck_assert_int_eq(ptrace(how, pid, NULL, signal), 0);
    for (uint64_t give_up_at = tp_deadline(PATIENCE_MS);; usleep(10)) {
        bool is_over = *logged() && tp_read_process(pid).state != 'R';
        if (waitpid(pid, &status, WNOHANG | __WALL) == pid)
            break;
        if (is_over)
            return 0;
        if (tp_now() > give_up_at)
            ck_abort_msg("%s: the command never starts", scene);
    }
    ck_assert_msg(WIFSTOPPED(status), "%s: it ended before any signal", scene);
    return status >> 8;
}

static pid_t follow_fork(pid_t parent)
{
    long options = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
    ck_assert_int_eq(ptrace(PTRACE_SETOPTIONS, parent, NULL, options), 0);
    for (int stop = 0; (stop = resume(parent, PTRACE_CONT, stop)) >> 8 == 0;)
        ck_assert_msg(stop, "%s: there is no such process", scene);
    unsigned long child;
    ck_assert_int_eq(ptrace(PTRACE_GETEVENTMSG, parent, NULL, &child), 0);
    ck_assert_int_eq(waitpid((pid_t)child, NULL, __WALL), (pid_t)child);
    ck_assert_int_eq(ptrace(PTRACE_DETACH, parent, NULL, NULL), 0);
    return (pid_t)child;
}

/* Leaves it stopped as it enters that call. Returns false if the start is over before it gets there. */
static bool advance_to_call(pid_t pid, int call)
{
    ck_assert_int_eq(ptrace(PTRACE_SETOPTIONS, pid, NULL, (long)(PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC)),
                     0);
    /* A call has one stop on entry, and one on exit. */
    for (int stops = 0, signal = 0; stops <= 2 * call;) {
        int stop = resume(pid, PTRACE_SYSCALL, signal);
        if (stop == 0 || stop >> 8 == PTRACE_EVENT_EXEC)
            return false;
        stops += stop == SYSCALL_STOP;
        signal = stop == SYSCALL_STOP ? 0 : stop;
    }
    return true;
}

static bool is_anyone_runnable(void)
{
    struct tp_numbers family = {0};
    tp_list_children(getpid(), &family);
    bool found = false;
    for (size_t i = 0; i < family.count && !found; i++) {
        found = tp_read_process(family.at[i]).state == 'R';
        tp_list_children(family.at[i], &family);
    }
    tp_numbers_free(&family);
    return found;
}

/* Two looks, since one process may wake another that the first look has passed. */
static void let_the_others_settle(void)
{
    for (int look = 0; look < 2; look++)
        EVENTUALLY(!is_anyone_runnable(), "a process spins");
}

/* Reaps it, and whatever has been orphaned. A traced child holds up its parent until it is reaped too. */
static int await_run(void)
{
    int status;
    pid_t ended;
    EVENTUALLY((ended = waitpid(-1, &status, WNOHANG | __WALL)) == run || ended < 0, "run never ends");
    ck_assert_int_eq(ended, run);
    close(terminal);
    return status;
}

static void require_one_arrival(void)
{
    EVENTUALLY(is_gone(run) || strstr(logged(), "INT"), "the signal was lost");
    kill(run, SIGUSR1);
    int status = await_run();
    let_the_others_settle();
    /* A command that had yet to start, or to block the signal, rightly logs nothing. */
    if (*logged())
        ck_assert_msg(strcmp(logged(), "ready\nINT\n") == 0 && status == 0,
                      "%s: run's status is %#x, and the command logged: %s", scene, status, logged());
    else
        ck_assert_msg(WIFSIGNALED(status) && WTERMSIG(status) == SIGINT, "%s: run's status is %#x", scene,
                      status);
}

static bool signal_at_call(enum role role, int call, bool from_terminal)
{
    snprintf(scene, sizeof scene, "%s, with %s held at its system call %d",
             from_terminal ? "Ctrl-C" : "SIGINT to run", role_names[role], call);
    start_traced_run();
    pid_t held = run;
    for (enum role reached = RUN; reached < role; reached++)
        held = follow_fork(held);
    if (!advance_to_call(held, call)) {
        kill(held, SIGKILL);
        await_run();
        return false;
    }
    let_the_others_settle();
    /* TIOCSIG is Ctrl-C, except that the signal has been sent when it returns. */
    ck_assert_int_eq(from_terminal ? ioctl(terminal, TIOCSIG, SIGINT) : kill(run, SIGINT), 0);
    let_the_others_settle();
    /* This fails if the signal has led to its death already. */
    if (ptrace(PTRACE_DETACH, held, NULL, NULL) < 0 && held != run)
        waitpid(held, NULL, __WALL);
    require_one_arrival();
    return true;
}

static void signal_at_every_call(enum role role, bool from_terminal)
{
    /* So that the pool's processes are among the test's descendants. */
    ck_assert_int_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    ck_assert_int_eq(shell("tpctl start -j 1 --prestart"), 0);
    int call = 0;
    while (signal_at_call(role, call, from_terminal))
        call++;
    ck_assert_int_gt(call, 0);
}

START_TEST(a_signal_to_run_alone_arrives_once)
{
    signal_at_every_call((enum role)_i, false);
}
END_TEST

START_TEST(ctrl_c_arrives_once)
{
    signal_at_every_call((enum role)_i, true);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, a_signal_to_run_alone_arrives_once, RUN, ROLES);
    tcase_add_loop_test(tests, ctrl_c_arrives_once, RUN, ROLES);
}

int main(void)
{
    return run_suite("run's start", add);
}
