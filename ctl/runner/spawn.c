/* Runs in workers, and in a tpctl that runs a command itself. posix_spawn cannot set a parent-death signal or
 * a umask, searches the wrong PATH, and does not say which step failed. */
#include "runner/spawn.h"

#include "cli/report.h"
#include "os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum step { STEP_FORK, STEP_DESCRIPTORS, STEP_DIRECTORY, STEP_EXEC };

/* The child borrows this process's memory until it execs, and reports a failure here. */
struct launch {
    const struct command *command;
    char **argv;
    const struct passed_fd *fds;
    size_t fd_count;
    int *numbers; /* scratch, one for each descriptor */
    pid_t parent;
    volatile enum step step;
    volatile int error;
};

static bool arrange_fds(const struct launch *launch)
{
    /* By way of numbers above all the targets, since one descriptor's place may be another's source. */
    int above = STDERR_FILENO + 1;
    for (size_t i = 0; i < launch->fd_count; i++)
        above = MAX(above, launch->fds[i].number + 1);
    for (size_t i = 0; i < launch->fd_count; i++)
        if ((launch->numbers[i] = fcntl(launch->fds[i].ours, F_DUPFD_CLOEXEC, above)) < 0)
            return false;
    close_range(STDIN_FILENO, STDERR_FILENO, 0);
    for (size_t i = 0; i < launch->fd_count; i++)
        if ((launch->numbers[i] = dup2(launch->numbers[i], launch->fds[i].number)) < 0)
            return false;
    tp_close_fds_except(launch->numbers, launch->fd_count);
    return true;
}

static _Noreturn void become_command(struct launch *launch)
{
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launch->parent)
        _exit(STATUS_CANNOT_EXECUTE);
    if (sched_getscheduler(0) == SCHED_BATCH)
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
    umask(launch->command->umask);
    tp_reset_signals();

    launch->step = STEP_DESCRIPTORS;
    if (arrange_fds(launch)) {
        launch->step = STEP_DIRECTORY;
        if (chdir(launch->command->cwd.at) == 0) {
            launch->step = STEP_EXEC;
            execvp(launch->argv[0], launch->argv);
        }
    }
    launch->error = errno;
    _exit(STATUS_CANNOT_EXECUTE);
}

void explain_exec_failure(const char *program, int error, struct ending *ending)
{
    ending->code = error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE;
    snprintf(ending->reason, REASON_BYTES, "cannot run \"%.300s\": %s", program, strerror(error));
}

static void explain(const struct launch *launch, struct ending *ending)
{
    explain_exec_failure(launch->argv[0], launch->error, ending);
    if (launch->step == STEP_DIRECTORY)
        snprintf(ending->reason, REASON_BYTES, "cannot enter the directory %.300s: %s",
                 launch->command->cwd.at, strerror(launch->error));
    else if (launch->step != STEP_EXEC)
        snprintf(ending->reason, REASON_BYTES, "cannot %s: %s",
                 launch->step == STEP_FORK ? "start a process" : "pass the descriptors on",
                 strerror(launch->error));
}

static __attribute__((noinline)) pid_t fork_and_exec(struct launch *launch)
{
    pid_t pid = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork): see the top of the file */
    if (pid == 0)
        become_command(launch); /* NOLINT(clang-analyzer-unix.Vfork): it makes only system calls */
    if (pid < 0)
        launch->error = errno;
    return pid;
}

pid_t spawn_command(const struct command *command, const struct passed_fd *fds, size_t fd_count,
                    struct ending *ending)
{
    struct launch launch = {
        .command = command,
        .argv = bytes_to_vector(command->argv),
        .fds = fds,
        .fd_count = fd_count,
        .numbers = must(calloc(fd_count + 1, sizeof(int))),
        .parent = getpid(),
    };
    char **ours = environ, **theirs = bytes_to_vector(command->environment);
    sigset_t all, before;
    sigfillset(&all);
    /* No handler of ours may run in the child, and execvp takes PATH from `environ`. */
    sigprocmask(SIG_SETMASK, &all, &before);
    environ = theirs;
    pid_t pid = fork_and_exec(&launch);
    environ = ours;
    if (pid > 0 && launch.error)
        waitpid(pid, NULL, 0);
    sigprocmask(SIG_SETMASK, &before, NULL);

    if (launch.error)
        explain(&launch, ending);
    free(launch.argv);
    free(launch.numbers);
    free(theirs);
    return launch.error ? -1 : pid;
}
