/* A job as users see it. `map` describes its tasks in the same way. */
#pragma once

#include "cli/job_options.h"

#include <tpool.h>

/* The outcomes of enum tp_outcome come first. These numbers are in the job store, and never change. */
enum job_state { JOB_QUEUED = TP_LOST + 1, JOB_RUNNING, JOB_WAITING, JOB_STATES };

static inline bool state_has_ended(int state)
{
    return state < JOB_QUEUED;
}

/* As a straggler's pid, which no process can have: the command is waiting until one can be made for it. */
enum { PID_TO_COME = INT32_MAX };
#define AWAITING_A_PROCESS \
    "waiting to start, since no more processes can be made (ulimit -u, or a cgroup's pids.max)"

struct record {
    uint64_t id, token;
    int state;
    int code, signal;
    const char *reason; /* or NULL */
    struct job_options options;
    struct bytes argv;
    const char *cwd;
    uint32_t attempts;
    bool caller_ran;
    int64_t submitted_ms, started_ms, ended_ms; /* since 1970; 0 if it has not happened */

    bool is_job;                   /* the rest is only for those */
    const char *gpus;              /* "0,1": those that it has or last had; or NULL */
    const char *waiting_for;       /* a sentence, or NULL */
    int64_t cpu_ms, max_rss_bytes; /* of its last attempt; -1 if that is not known */
};

const char *state_name(int state);

json_t *record_json(const struct record *record);

/* "failed with code 3", "crashed with SIGSEGV", and the reason if there is one. Valid until the next call. */
const char *describe_outcome(int state, int code, int signal, const char *reason);
