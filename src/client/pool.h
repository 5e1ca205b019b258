/* A client's handle, and the ids that it gives out. */
#pragma once

#include "handler/task.h"
#include "private.h"
#include "shared/feed.h"
#include "shared/protocol.h"

#include <pthread.h>
#include <sys/single_threaded.h>

/* A waiter looks this often for what rings no bell: a dead supervisor, a frozen worker, damage. */
#define TP_SLICE_MS 200

/* A hold is the handle's private record of a slot: generation:28 | flags:4. Ids are checked against it and
 * never against shared memory, so no other process can make a stale id valid. */
enum {
    TP_HOLD_LIVE = 1,
    TP_HOLD_WAITED_ON = 2,
    TP_HOLD_YIELDED = 4, /* by tp_next */
    TP_HOLD_DRAFT = 8,   /* not submitted yet */
    TP_HOLD_FLAGS = 15,
    TP_HOLD_GENERATION = 16,
};

struct tp_pool {
    struct tp_shm shm;
    uint32_t client;
    uint64_t id_base; /* an id is serial:16 | generation:28 | slot:20 */
    _Atomic uint32_t *holds;
    _Atomic uint32_t live_ids;
    _Atomic uint32_t slow_submits; /* that are waiting for room, or running their task here */
    uint32_t quota;

    /* Hints. */
    _Atomic uint16_t last_handler;
    _Atomic uint32_t streak;
    _Atomic uint8_t worker_cpu;
    _Atomic uint64_t audit_at;

    int dir, socket;
    pid_t opener;
    atomic_bool ended; /* the supervisor has hung up */
    pthread_mutex_t socket_lock;

    pthread_mutex_t feed_lock;
    atomic_int feed_fd;
    struct tp_feed_reader feed_reader;
    uint32_t remains_at;

    /* For caller-runs. */
    pthread_mutex_t module_lock;
    int (*init)(tp_module *module);
    bool module_tried;
    tp_module *module;
    _Atomic(tp_task *) spare_task;
};

static inline tp_id tp_id_of(const tp_pool *pool, uint32_t index, uint32_t hold)
{
    return pool->id_base | (uint64_t)(hold / TP_HOLD_GENERATION) << TP_INDEX_BITS | index;
}

/* The id's hold, or 0 if it is not a live id of this handle. */
static inline uint32_t tp_hold(const tp_pool *pool, tp_id id)
{
    if (tp_unlikely(!pool))
        return 0;
    uint32_t hold = tp_load(&pool->holds[tp_id_slot(id)]);
    return hold & TP_HOLD_LIVE && tp_id_of(pool, tp_id_slot(id), hold) == id ? hold : 0;
}

/* These two spare a program without threads the cost of a locked instruction. */
static inline bool tp_hold_change(tp_pool *pool, tp_id id, uint32_t from, uint32_t to)
{
    if (!__libc_single_threaded)
        return tp_cas(&pool->holds[tp_id_slot(id)], &from, to);
    tp_jot(&pool->holds[tp_id_slot(id)], to);
    return true;
}

static inline void tp_count_ids(tp_pool *pool, int change)
{
    if (__libc_single_threaded)
        tp_jot(&pool->live_ids, tp_peek(&pool->live_ids) + (uint32_t)change);
    else
        atomic_fetch_add(&pool->live_ids, (uint32_t)change);
}

/* Whether a live id's task is a draft, or may be halfway through a submit. The word alone could be junk. */
static inline bool tp_may_be_unsubmitted(tp_pool *pool, uint32_t hold, uint64_t word)
{
    return tp_word_is(word, TP_PHASE_HELD, pool->client) &&
           (hold & TP_HOLD_DRAFT || tp_peek(&pool->slow_submits) || !__libc_single_threaded);
}

/* Gives out an id for a slot that no other thread can be using. */
static inline tp_id tp_hold_begin(tp_pool *pool, uint32_t index, uint32_t flags)
{
    uint32_t hold = (tp_peek(&pool->holds[index]) | TP_HOLD_FLAGS) + 1;
    tp_publish(&pool->holds[index], hold | TP_HOLD_LIVE | flags);
    tp_count_ids(pool, 1);
    return tp_id_of(pool, index, hold);
}

/* handle.c */

/* For requests that are answered at once. */
int tp_pool_ask(tp_pool *pool, struct tp_request request, struct tp_answer *answer);

/* Whether the supervisor has hung up by the deadline. */
bool tp_pool_has_ended(tp_pool *pool, uint64_t deadline);

/* admit.c */

/* ThreadPoolExecutor's execute, for a slot that the caller holds. Returns an enum tp_verdict or a refusal;
 * unless it is TP_ACCEPTED the caller still holds the slot. */
int tp_admit(tp_pool *pool, uint32_t index, uint64_t held, uint32_t flags);
void tp_await_room(tp_pool *pool);

/* audit.c */

/* Whether an accepted task still has this word, and will never get to its end. Only a scribble does that. */
bool tp_is_stranded(struct tp_shm *shm, uint32_t index, uint64_t word);
void tp_audit(tp_pool *pool);

/* caller_runs.c */

/* Leaves the result in the held slot, and returns the outcome, or -EAGAIN if the handler cannot be had. */
int tp_run_here(tp_pool *pool, uint32_t index);

/* next.c */

/* Marks the feed if the slot's task has ended and has not been yielded. */
void tp_mark_for_next(tp_pool *pool, uint32_t index);

/* For whatever finds a task ended. Its ender may not have marked the feed yet, and tp_next must not go on to
 * say that none has ended. */
static inline void tp_note_end(tp_pool *pool, uint32_t index)
{
    if (tp_unlikely(tp_load(&pool->feed_fd) >= 0))
        tp_mark_for_next(pool, index);
}

/* release.c */

/* Frees the slot of an id that has been released, or leaves that to whoever ends its task. */
void tp_dispose(tp_pool *pool, uint32_t index);

/* wait.c */

void tp_read_result(tp_pool *pool, uint32_t index, uint64_t word, tp_result *result);

/* Once the supervisor is gone, nobody else will end the task. */
void tp_give_up(tp_pool *pool, uint32_t index);
