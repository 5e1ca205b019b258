/* The keeper writes the job store while a pool runs, and is the pool's client for every job. Workers wait for
 * it, so it never waits for the pool and never runs a job. It may be killed at any point: what it has not
 * committed and synced, it has not told anybody, and its successor adopts its tasks. */
#pragma once

#include "private.h"
#include "store/store.h"

#include <sys/queue.h>

struct peer {
    TAILQ_ENTRY(peer) link, awaiting_link, held_link;
    int socket;
    struct buffer in, out;
    size_t sent;
    bool is_held;    /* its reply waits for the next sync */
    bool is_blocked; /* on a reply that does not fit the socket */

    /* For KEEPER_AWAIT: the ids are in `in`, and the reply grows here. */
    unsigned char *outcomes;
    size_t awaited;
};

TAILQ_HEAD(peers, peer);

struct keeper {
    tp_pool *pool;
    int dir, epoll;
    int listener, signals, ended_fd, room_watch;
    struct peers peers, awaiting, held, closed;
    int peer_count;

    size_t tasks;
    struct buffer unsaved; /* tasks that have ended */
    bool is_recovered, is_orphaned;
    bool may_have_callers; /* false spares a query in each round */
    bool syncs;
    uint64_t wake_at, check_at;
    uint64_t sync_at; /* for commits that nobody waits for; or TP_NEVER */
};

extern struct keeper keeper;

int keeper_main(bool syncs);

/* dispatch.c: between the records and the pool. */

/* Does whatever is due, and sets wake_at. Returns whether nothing is left unsaved. */
bool dispatch(void);
void admit_waiting(void);

/* tp_offer, for the task that runs a job. */
int offer_job(uint64_t id, bool meets_policy, tp_id *task);

static inline uint32_t slot_of(tp_id task)
{
    return tp_id_info(keeper.pool, task).slot;
}

/* The job's task, or 0. */
tp_id task_of(const struct job *job);

/* For a task whose job could not be recorded. */
void abandon_task(tp_id task);

/* server.c */
void watch_fd(int fd, void *source);
void accept_peers(void);
void serve_peer(struct peer *peer);
void free_closed_peers(void);

/* A reply may tell of any commit so far, so it is held back until release_replies if one is not on disk. */
void reply(struct peer *peer, struct keeper_head head, struct bytes body);
void reply_with_error(struct peer *peer, int error);

/* Sends the held replies, or if the sync for them has failed, its error. */
void release_replies(int sync_error);

/* requests.c */
void serve_request(struct peer *peer, struct keeper_head request, struct bytes body);
void notify_waiters(uint64_t id, enum tp_outcome outcome);
void stop_awaiting(struct peer *peer);
