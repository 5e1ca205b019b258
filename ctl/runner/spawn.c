/* Runs in workers, and in guardians. posix_spawn cannot set a parent-death signal or
 * a umask, searches the wrong PATH, and does not say which step failed. */
#include "runner/spawn.h"

#include "cli/report.h"
#include "os/process.h"
#include "runner/exec_failure.h"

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
    int input;
    const int *output;
    struct pool_terms terms;
    pid_t parent;
    volatile enum step step;
    volatile int error;
};

static bool arrange_fds(const struct launch *launch)
{
    if (dup2(launch->output[STREAM_OUT], STDOUT_FILENO) < 0 ||
        dup2(launch->output[STREAM_ERR], STDERR_FILENO) < 0)
        return false;
    if (launch->input < 0)
        close(STDIN_FILENO);
    else if (dup2(launch->input, STDIN_FILENO) < 0)
        return false;
    tp_close_fds_except(NULL, 0);
    return launch->input >= 0 || open("/dev/null", O_RDONLY) == STDIN_FILENO;
}

static void limit_memory(uint64_t bytes)
{
    struct rlimit limit;
    if (bytes && getrlimit(RLIMIT_DATA, &limit) == 0 && limit.rlim_cur > bytes)
        setrlimit(RLIMIT_DATA, &(struct rlimit){bytes, limit.rlim_max});
}

/* Only as far as needs no privilege, so that a pool of root's gives away no more than another's. */
static void adopt_limits(struct bytes packed)
{
    struct limits wanted;
    if (!bytes_take_copy(&packed, &wanted, sizeof wanted))
        return;
    if (wanted.nice > getpriority(PRIO_PROCESS, 0))
        setpriority(PRIO_PROCESS, 0, (int)wanted.nice);
    for (unsigned resource = 0; resource < sizeof wanted.resources / sizeof *wanted.resources; resource++) {
        struct rlimit64 ours = {0}, theirs = wanted.resources[resource];
        getrlimit64(resource, &ours);
        theirs.rlim_max = MIN(theirs.rlim_max, ours.rlim_max);
        theirs.rlim_cur = MIN(theirs.rlim_cur, theirs.rlim_max);
        if (theirs.rlim_cur != ours.rlim_cur || theirs.rlim_max != ours.rlim_max)
            setrlimit64(resource, &theirs);
    }
}

static _Noreturn void become_command(struct launch *launch)
{
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launch->parent)
        _exit(STATUS_CANNOT_EXECUTE);
    if (launch->terms.leaves_batch_policy)
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
    umask(launch->command->umask);
    tp_reset_signals(NULL);

    launch->step = STEP_DESCRIPTORS;
    if (arrange_fds(launch)) {
        launch->step = STEP_DIRECTORY;
        if (chdir(launch->command->cwd.at) == 0) {
            adopt_limits(launch->command->limits);
            limit_memory(launch->terms.memory_bytes);
            launch->step = STEP_EXEC;
            execvp(launch->argv[0], launch->argv);
        }
    }
    launch->error = errno;
    _exit(STATUS_CANNOT_EXECUTE);
}

static void explain(const struct launch *launch, char *const *environment, struct ending *ending)
{
    const char *cwd = launch->command->cwd.at;
    ending->code = launch->error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE;
    if (launch->step == STEP_EXEC)
        explain_exec_failure(launch->argv[0], launch->error, cwd, environment, ending);
    else if (launch->step == STEP_DIRECTORY)
        snprintf(ending->reason, REASON_BYTES, "cannot enter the directory %.300s: %s", cwd,
                 strerror(launch->error));
    else
        snprintf(ending->reason, REASON_BYTES, "cannot %s: %s",
                 launch->step == STEP_FORK ? "start a process" : "connect its input and output",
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

pid_t spawn_command(const struct command *command, int input, const int output[STREAMS],
                    struct pool_terms terms, struct ending *ending)
{
    struct launch launch = {
        .command = command,
        .argv = bytes_to_vector(command->argv),
        .input = input,
        .output = output,
        .terms = terms,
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
        explain(&launch, theirs, ending);
    free(launch.argv);
    free(theirs);
    return launch.error ? -launch.error : pid;
}

void exec_command(char *const *words, uint64_t memory_bytes)
{
    struct ending ending;
    limit_memory(memory_bytes);
    execvp(words[0], words);
    explain_exec_failure(words[0], errno, ".", environ, &ending);
    complain("%s", ending.reason);
    _exit(ending.code);
}
