/* The caller-runs policy for jobs. The keeper records the job as running, and its submitter, the caller, runs
 * it. The caller shows that it lives by locking the byte at its token in a file. A cancel reaches it as
 * SIGTERM. */
#pragma once

#include "jobs/messages.h"
#include "runner/spawn.h"

/* Before the keeper is asked to record the job. It returns in a guardian, or dies. */
void become_caller(int dir, uint64_t token);
_Noreturn void run_as_caller(int dir, uint64_t job, const struct submission *submission, int exit_status);

/* The caller's pid (0 in another namespace), or -1 if it is gone. */
pid_t caller_of(int dir, uint64_t token);

/* A scheduled run shows that it lives in the same file, where it also locks the place that it borrows from
 * the worker or guardian above it. */
int open_run_locks(int dir);
void show_run_alive(int locks, uint64_t token);
bool is_run_alive(int dir, uint64_t token);
bool borrow_place(int locks, pid_t holder);

/* How the caller's attempt ended, as it is passed to tpool-jobs to record. */
struct attempt_end {
    int dir;
    uint32_t outcome;
    uint64_t job;
    struct ending ending;
    int exit_status; /* of the submit, if this is recorded */
};
