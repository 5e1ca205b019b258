#include "jobs/caller_runs.h"

#include "cli/link.h"
#include "cli/report.h"
#include "cli/tpctl_spec.h"
#include "control/home.h"
#include "jobs/helper_calls.h"
#include "jobs/log_files.h"
#include "runner/guardian.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define CALLERS_FILE "callers"

static struct flock *lock_for(uint64_t token)
{
    static struct flock lock;
    lock = (struct flock){.l_type = F_WRLCK, .l_start = (off_t)token, .l_len = 1};
    return &lock;
}

void become_caller(int dir, uint64_t token)
{
    int callers = tp_create_file(dir, CALLERS_FILE, O_RDWR);
    if (callers < 0 || fcntl(callers, F_SETLK, lock_for(token)) < 0)
        die(STATUS_FAILED, "the pool is full, and this process cannot run the job itself: %m");
    fork_guardian();
}

void run_as_caller(int dir, uint64_t job, const struct submission *submission, int exit_status)
{
    const struct tp_status *status;
    struct job_logs logs;
    struct attempt_end attempt_end = {.dir = dup(dir), .job = job, .exit_status = exit_status};
    struct guard guard = {.run = logged_run(&logs, dir, job, 1, submission)};
    logs.command = *without_pool_gpus(&logs.command, dir);
    if (read_status(dir, &status) == 0) {
        guard.grace_ms = status->settings.grace_ms;
        guard.memory_bytes = status->settings.memory_bytes;
    }
    attempt_end.outcome = guard_command(&guard, &attempt_end.ending);
    close_logs(&logs);
    /* The keeper finds the lock gone, and records the job as lost. */
    if (is_guardian_orphaned() && attempt_end.outcome == TP_CANCELLED)
        exit(STATUS_FAILED);

    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0 || !write_all(ends[1], &attempt_end, sizeof attempt_end) ||
        dup2(ends[0], STDIN_FILENO) < 0)
        die(STATUS_FAILED, "cannot record the job's outcome: %m");
    exec_helper(JOBS_HELPER, (char *[]){program_invocation_name, CALL_END_ATTEMPT, NULL});
}

/* The lock at that token, or NULL. */
static const struct flock *find_lock(int dir, uint64_t token)
{
    /* Never closed, since that would drop this process's own lock, if it is a caller. */
    static int callers = -1;
    struct flock *lock = lock_for(token);
    if (callers < 0)
        callers = openat(dir, CALLERS_FILE, O_RDONLY | O_CLOEXEC);
    return fcntl(callers, F_GETLK, lock) == 0 && lock->l_type != F_UNLCK ? lock : NULL;
}

pid_t caller_of(int dir, uint64_t token)
{
    const struct flock *lock = find_lock(dir, token);
    return lock ? lock->l_pid : -1;
}

int open_run_locks(int dir)
{
    int locks = tp_create_file(dir, CALLERS_FILE, O_RDWR);
    if (locks < 0)
        die(STATUS_FAILED, "cannot open the file \"" CALLERS_FILE "\" in the pool's directory: %m");
    return locks;
}

void show_run_alive(int locks, uint64_t token)
{
    if (fcntl(locks, F_OFD_SETLK, lock_for(token)) < 0)
        die(STATUS_FAILED, "cannot lock a byte of the file \"" CALLERS_FILE "\" in the pool's directory: %m");
}

bool is_run_alive(int dir, uint64_t token)
{
    return find_lock(dir, token);
}

bool borrow_place(int locks, pid_t holder)
{
    /* Tokens are odd. */
    return fcntl(locks, F_OFD_SETLK, lock_for(2 * (uint64_t)holder)) == 0;
}
