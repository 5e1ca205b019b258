/* The entries that a bridge holds, and their way through the local pool. Nothing here talks to Redis. */
#pragma once

#include "bridge/bridge.h"
#include "cli/bytes.h"

#include <sys/queue.h>
#include <tpool.h>

struct stream {
    char *key;
    const char *handler;
    bool is_unserved; /* a reload has taken its handler away */
    bool is_unusable; /* Redis refuses to read it */
};

enum entry_state {
    ENTRY_WAITING,   /* for room in the pool */
    ENTRY_SUBMITTED, /* its task is queued or running */
    ENTRY_ENDED,     /* its result is to be stored */
    ENTRY_WITHDRAWN, /* to be handed back, as if it had never been delivered */
    ENTRY_LOST,      /* to be handed back, with one attempt used up */
    ENTRY_STATES
};

struct entry {
    TAILQ_ENTRY(entry) link;
    const struct stream *stream;
    char id[ENTRY_ID_BYTES];
    enum entry_state state;
    struct buffer input;
    uint32_t timeout_ms;
    uint64_t taken_at;
    tp_id task; /* or 0 */

    /* Once it has ended. */
    tp_result result;
    const char *reason; /* where the result is the bridge's own, not the handler's */
    uint64_t store_at;
    unsigned hang_ups; /* how often Redis closed the connection on its reply */
};

struct entries {
    TAILQ_HEAD(entry_list, entry) list; /* oldest first */
    size_t counts[ENTRY_STATES];
    uint64_t attempts;

    tp_pool *pool;
    int ended_fd; /* readable when a task has ended; -1 once the pool has */
    int room_fd;  /* while the pool is full, readable when it may have room; else -1 */
    uint32_t queue_size;

    /* What the pool can start soon. */
    uint32_t prefetch; /* entries beyond one a worker, earned by tasks that end quickly */
    uint32_t others;   /* the tasks of its other clients, when last counted */
    uint64_t counted_at, last_ended_at;
};

/* An entry as Redis delivered it. A field that it lacks has a NULL `at`. */
struct delivery {
    const struct stream *stream;
    const char *id;
    uint64_t attempt;
    struct bytes input, timeout_ms;
};

/* The time within which a task counts as quick, and the pool's load as known. */
enum { SOON_MS = 100 };

void entries_open(struct entries *entries, const char *pool_name, tp_pool *pool, uint64_t attempts);
void entries_close(struct entries *entries);

void entries_add(struct entries *entries, const struct delivery *delivery);

/* Forgets it, and cancels its task if that has not ended. */
void entries_drop(struct entries *entries, struct entry *entry);

/* Gives it a result of the bridge's own, with no reply. */
void entries_fail(struct entries *entries, struct entry *entry, enum tp_outcome outcome, int code,
                  const char *reason);

/* Marks it to be handed back, unless its task has started. */
void entries_withdraw(struct entries *entries, struct entry *entry);

/* Submits the entries that wait, as far as the pool has room. */
void entries_submit(struct entries *entries);

/* Notes the outcomes of the tasks that have ended. */
void entries_collect(struct entries *entries);

/* How many more to take from Redis. */
size_t entries_room(struct entries *entries);

/* Withdraws the entries that the pool, against expectation, has not started and will not start soon. */
void entries_withdraw_excess(struct entries *entries);

void entries_withdraw_all(struct entries *entries);
void entries_interrupt_all(struct entries *entries);
