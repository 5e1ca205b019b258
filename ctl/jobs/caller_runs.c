#include "jobs/caller_runs.h"

#include "cli/link.h"
#include "cli/report.h"
#include "cli/tpctl_spec.h"
#include "jobs/helper_calls.h"
#include "jobs/log_files.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#define CALLERS_FILE "callers"

static struct flock *lock_for(uint64_t token)
{
    static struct flock lock;
    lock = (struct flock){.l_type = F_WRLCK, .l_start = (off_t)token, .l_len = 1};
    return &lock;
}

int become_caller(int dir, uint64_t token)
{
    /* Not closed on exec: the lock has to last until tpool-jobs has recorded the outcome. */
    int pair[2], callers = openat(dir, CALLERS_FILE, O_RDWR | O_CREAT, 0600);
    if (callers < 0 || fcntl(callers, F_SETLK, lock_for(token)) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        die(STATUS_FAILED, "the pool is full, and this process cannot run the job itself: %m");
    signal(SIGTERM, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    relay_signals(pair[1], (int[]){SIGTERM, SIGINT, SIGHUP, SIGQUIT, 0}, true);
    return pair[0];
}

void run_as_caller(int dir, uint64_t job, const struct submission *submission, int control)
{
    const struct tp_status *status;
    struct attempt_end attempt_end = {.dir = dup(dir), .job = job};
    struct run run = {
        .command = &submission->command,
        .control = control,
        .limit_ms = (uint32_t)submission->options.timeout_ms,
        .grace_ms = read_status(dir, &status) == 0 ? status->settings.grace_ms : 0,
    };
    attempt_end.outcome = run_logged(dir, job, 1, run, &attempt_end.ending);

    sigset_t all;
    int ends[2];
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    if (pipe2(ends, O_CLOEXEC) < 0 || !write_all(ends[1], &attempt_end, sizeof attempt_end) ||
        dup2(ends[0], STDIN_FILENO) < 0)
        die(STATUS_FAILED, "cannot record the job's outcome: %m");
    exec_helper(JOBS_HELPER, (char *[]){program_invocation_name, CALL_END_ATTEMPT, NULL});
}

pid_t caller_of(int dir, uint64_t token)
{
    /* Never closed, since that would drop this process's own lock, if it is a caller. */
    static int callers = -1;
    struct flock *lock = lock_for(token);
    if (callers < 0)
        callers = openat(dir, CALLERS_FILE, O_RDONLY | O_CLOEXEC);
    return fcntl(callers, F_GETLK, lock) == 0 && lock->l_type != F_UNLCK ? lock->l_pid : -1;
}
