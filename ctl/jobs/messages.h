/* What tpctl and workers say to the keeper: a head and a body, on a stream socket. The keeper may be killed
 * before it answers, so every request is safe to send again. */
#pragma once

#include "cli/ids.h"
#include "cli/job_options.h"
#include "runner/command.h"

#include <tpool.h>

#define KEEPER_SOCKET "jobs.sock"
#define STORE_LOCK "jobs.lock" /* held by the keeper, or by whoever writes the store in its absence */

/* Raise it with any change to these messages, the packed form of a command or the table of job options. */
#define KEEPER_PROTOCOL UINT32_C(0x6b700006)
#define KEEPER_VERSION_BITS 16 /* the low ones; the rest never change */

enum { MOST_BODY_BYTES = 256 << 20 };

enum keeper_verb {
    KEEPER_PING = 1,    /* reply, when the keeper has caught up with its work, or cannot */
    KEEPER_SUBMIT,      /* body: a submission. reply: job, and in `number` an enum tp_verdict */
    KEEPER_CLAIM,       /* `number` is the slot of the worker's task. reply: a grant, which may take long */
    KEEPER_END_ATTEMPT, /* job, run by its submitter; `number` is the outcome. body: a struct ending */
    KEEPER_AWAIT,       /* body: sorted ids. reply, when all have ended: a byte with the outcome of each */
    KEEPER_CANCEL, /* body: ids, as for the next three. The keeper deals with as many as fit a slice. reply:
                    * how many, as a uint64_t, then a struct refusal for each that it left as it was */
    KEEPER_RETRY,
    KEEPER_FORGET,
    KEEPER_MARK_REPORTED,
    KEEPER_ERASE,          /* removes what is left of forgotten jobs from the store's log */
    KEEPER_FLUSH,          /* as KEEPER_PING, but an error if an outcome could not be recorded */
    KEEPER_EDIT,           /* body: a struct edit, then ids. reply: as for KEEPER_CANCEL */
    KEEPER_USAGE,          /* reply: JSON; see ask_for_usage */
    KEEPER_READ_RESOURCES, /* their file has changed */
    KEEPER_ENTER, /* body: a struct entry, then a run's options. reply: in `number` an enum run_stage, and for
                   * RUN_GRANTED its GPUs. The keeper hangs up when it is worth asking again */
    KEEPER_LEAVE, /* the run with this token is over */
};

struct edit {
    int64_t priority, not_before;
    uint64_t timeout_ms;
    uint8_t sets_priority, sets_not_before, sets_timeout;
    uint8_t is_all_or_none; /* if one has started, it is the only refusal, and none is changed */
    uint8_t unused[4];
};

/* A `run` that asks the keeper for its turn. */
enum { MOST_HOLDERS = 16 };
struct entry {
    int32_t holders[MOST_HOLDERS]; /* the pids of the workers and guardians that it runs under, or 0 */
    uint32_t has_place;            /* one of theirs, which counts as the first of its slots */
};

enum run_stage { RUN_WAITS, RUN_GRANTED };

/* Such a run has a row among the jobs, whose id is its token, negated. */
static inline bool is_run(uint64_t id)
{
    return (int64_t)id < 0;
}

/* A job that was not retried or forgotten, and the unfinished one that has its --unique key, if that is why.
 */
struct refusal {
    uint64_t job, holder;
};

/* In the reply to KEEPER_AWAIT, for a job that has been cleaned. */
enum { OUTCOME_FORGOTTEN = 255 };

/* The same size in every release, so that a mismatch can always be told. */
struct keeper_head {
    uint32_t protocol, body_bytes;
    int32_t error; /* in a reply: a negative errno, whose cause is the body */
    uint16_t verb;
    uint16_t is_repeat; /* the keeper may have acted on it already */
    uint64_t job, number;
    uint64_t token; /* the same in each repeat: its task's ticket for a claim, and else random */
};

struct submission {
    struct command command;
    struct job_options options;
    bool runs_here; /* the answer to TP_RUN_HERE, once the submitter holds its lock */
};

void submission_pack(const struct submission *submission, struct buffer *out);

/* The result points into `packed`. */
bool submission_unpack(struct bytes packed, struct submission *submission);

/* What a worker is to do with its task. The job need not be the one that the task was queued for. */
struct grant {
    uint64_t job; /* 0: nothing, since the task only kept the worker from other work. See also is_run */
    uint32_t attempt;
    const char *gpus; /* "0,1"; "" if it asked for none; NULL if the pool has none */
    struct submission submission;
};

struct keeper_link;

/* Reads the reply to KEEPER_CLAIM, into which the result points. */
bool grant_unpack(const struct keeper_link *link, struct grant *grant);

struct keeper_link {
    int dir;
    int socket; /* -1 until it is needed; then kept */
    /* If set, a wait calls it after each signal and each second, and ends when it returns false. */
    bool (*keeps_waiting)(void *context);
    void *context;
    struct keeper_head reply;
    struct buffer body;
};

/* Sends the request until a keeper answers. Failures set tp_last_error: -ENOENT if there is no keeper,
 * -ETIMEDOUT, -EINTR, or the keeper's own. */
int ask_keeper(struct keeper_link *link, struct keeper_head request, struct bytes body, uint64_t deadline);
void close_keeper_link(struct keeper_link *link);

/* For an error from ask_keeper. */
_Noreturn void die_of_keeper_error(const char *pool, int dir, int error);

/* Dies if the pool is running, but was started by a program. */
void refuse_keeperless_pool(const char *pool, int dir);

/* {"waiting": 3, "resources": {"mem": {"total": 64, "used": 16}}, "sizes": ["mem"],
 *  "gpus": [{"id": "0", "busy": true, "job": 42}], "running": [{"job": 42, "slots": 1, "command": "make
 * -j4"}]} "sizes" names the resources that people write with a unit. NULL if the keeper has not answered by
 * then. */
json_t *ask_for_usage(int dir, uint64_t deadline);
