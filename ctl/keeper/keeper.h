/* The keeper writes the job store while a pool runs, and is the pool's client for every job. Workers wait for
 * it, so it never waits for the pool and never runs a job. It may be killed at any point: what it has not
 * committed and synced, it has not told anybody, and its successor adopts its tasks.
 *
 * Whatever grows with the number of jobs gets one slice in each round of the event loop. */
#pragma once

#include "private.h"
#include "store/store.h"

#include <sys/param.h>
#include <sys/queue.h>

struct peer {
    TAILQ_ENTRY(peer) link, awaiting_link, held_link;
    int socket;
    struct buffer in, out;
    size_t sent;
    bool is_held;    /* its reply waits for the next sync */
    bool is_blocked; /* on a reply that does not fit the socket */

    enum keeper_verb
        awaits; /* KEEPER_AWAIT, KEEPER_PING, KEEPER_FLUSH or KEEPER_CLAIM, while it is in a list; or 0 */

    tp_id task;     /* that it claims */
    bool is_parked; /* its claim has been left unanswered for a round */
    uint64_t run;   /* that it asks about */

    /* For KEEPER_AWAIT: the ids are in `in`, and the reply grows here. */
    unsigned char *outcomes;
    size_t unended, looked_up;
};

TAILQ_HEAD(peers, peer);

struct keeper {
    tp_pool *pool;
    int dir, epoll;
    int listener, signals, ended_fd, room_watch;
    struct peers peers, awaiting, claims, held, closed;
    int peer_count;
    uint32_t claim_count;
    struct resources resources;
    int alarm;        /* a timerfd */
    int64_t alarm_ms; /* what it is set to, or 0 */

    uint32_t adopted_slots; /* its predecessor's tasks are below this */
    struct buffer unsaved;  /* tasks that have ended */
    uint64_t recovered_to;  /* records above this id may still name an earlier pool's tasks */
    bool is_behind;         /* this round's slices have left work */
    bool is_admitting;      /* jobs are ready, and the queue may have room that no slice has given them yet */
    bool is_orphaned;
    bool may_have_callers, may_have_runs; /* false spares a query in each round */
    bool syncs;
    uint64_t wake_at;
    uint64_t sync_at; /* for commits that nobody waits for; or TP_NEVER */
};

extern struct keeper keeper;

int keeper_main(bool syncs);

/* dispatch.c: between the records and the pool. */

/* Does a slice of whatever is due, and sets wake_at and is_behind. False sets tp_last_error: something could
 * not be saved. */
bool dispatch(void);

enum {
    AGAIN_MS = 500, /* after a failure to write or to submit */
    CALLER_CHECK_MS = 200,
};
void wake_in(uint64_t ms);

/* Arranges another try after an offer that got this verdict. */
void await_room(int verdict);

/* store_commit, which arranges another try if it fails. */
bool commit_slice(void);

/* tp_offer, for the task that runs a job. */
int offer_job(uint64_t id, bool meets_policy, tp_id *task);

static inline uint32_t slot_of(tp_id task)
{
    return tp_id_info(keeper.pool, task).slot;
}

static inline uint64_t tag_of(tp_id task)
{
    return tp_id_info(keeper.pool, task).tag;
}

/* A task's tag is its job's id, with TP_TAG_UNBEGUN while its claim is parked; or this. */
#define FILLER_TAG TP_TAG_HIDDEN

/* Gives the tasks of the latest trade their tags, which a keeper may have died before doing. */
void finish_trades(void);

/* The job's task, or 0. */
tp_id task_of(const struct job *job);

/* The task's job, if that job's record names the task. */
bool job_of(tp_id task, struct job *job);

/* For a task that no record names. */
void abandon_task(tp_id task);

/* admission.c */
void admit_waiting(void);
int read_resources(void);

/* False until the queued jobs' shares have been fitted to what the pool has now. */
bool are_promises_good(void);

/* -EINVAL sets tp_last_error: it asks for more than the pool has. */
int check_request(const struct job_options *options);

/* Whether what it needs is free, and nobody is waiting for it. */
bool can_be_promised(const struct job_options *options);

/* claims.c. tend_claims comes after dispatch, so that it sees what the workers' last jobs have released. */
void take_claim(struct peer *peer, struct keeper_head request);
void tend_claims(void);
void add_filler(tp_id task);
void forget_filler(tp_id task);

/* tp_release for a task that has ended, unless its seat may have to stay empty. */
void release_task(tp_id task);

/* runs.c */
int enter_run(struct peer *peer, uint64_t id, struct bytes body, struct keeper_head *answer,
              struct buffer *gpus);
int end_run(uint64_t id);
void check_runs(void);
void wake_run(uint64_t id);

static inline bool is_borrower(const struct job *job)
{
    return job->priority > MOST_PRIORITY;
}

/* usage.c */
void find_gpu_holders(uint64_t holders[MOST_GPUS]);
int describe_usage(struct buffer *text);

/* recovery.c */
#define ALL_RECOVERED UINT64_MAX
bool recover_slice(void);

/* server.c */
void watch_fd(int fd, void *source);
void accept_peers(void);
void serve_peer(struct peer *peer);
void close_peer(struct peer *peer);
void free_closed_peers(void);

/* A reply may tell of any commit so far, so it is held back until release_replies if one is not on disk. */
void reply(struct peer *peer, struct keeper_head head, struct bytes body);
void reply_with_error(struct peer *peer, int error);

/* Sends the held replies, or if the sync for them has failed, its error. */
void release_replies(int sync_error);

/* requests.c */
void serve_request(struct peer *peer, struct keeper_head request, struct bytes body);

/* changes.c */
int change_jobs(struct keeper_head request, struct bytes ids, struct buffer *answer);

/* waiters.c */
void start_awaiting(struct peer *peer, enum keeper_verb verb);
void stop_awaiting(struct peer *peer);
void notify_waiters(uint64_t id, enum tp_outcome outcome);

/* After dispatch, given its result. */
void tend_waiters(bool all_saved);
