/* Sleeping and waking. A semaphore is only a doorbell: the ring and the words are the truth, every sleeper
 * looks again when it wakes, and the supervisor rings again after every death. Each has one sleeper. */
#pragma once

#include "shared/shm.h"

/* seat.rest: epoch:62 | one of these. The epoch keeps a slow waker from marking a later sleep as rung. */
enum tp_rest { TP_REST_ASLEEP, TP_REST_AWAKE, TP_REST_RUNG };
#define TP_REST_MASK UINT64_C(3)

/* Only when its sleeper is dead, or there has been none. */
void tp_doorbell_init(sem_t *doorbell);

/* Returns whether it is safe to use, and reports damage if not. A ring checks by itself. */
bool tp_doorbell_check(struct tp_shm *shm, const sem_t *doorbell);
void tp_doorbell_ring(struct tp_shm *shm, sem_t *doorbell);

/* Wakes a sleeper that a scribble has made the semaphore forget. */
void tp_doorbell_shake(sem_t *doorbell);

/* Forgets old rings. Call it before announcing a sleep, and look for work after that. */
void tp_doorbell_clear(sem_t *doorbell);

/* Returns false if the deadline passed. A signal counts as a ring. */
bool tp_doorbell_wait(sem_t *doorbell, uint64_t deadline);

void tp_wake_sleeper(struct tp_shm *shm, struct tp_seat *seat, uint64_t rest);

/* Rings for every worker, whatever its words say: the rules have changed, or the kicks may be going to one
 * that is frozen, unknown to the supervisor. */
void tp_wake_all(struct tp_shm *shm);

static inline void tp_wake(struct tp_shm *shm, uint32_t seat_number)
{
    struct tp_seat *seat = &shm->header->seats[seat_number];
    uint64_t rest = tp_load(&seat->rest);
    if ((rest & TP_REST_MASK) == TP_REST_ASLEEP)
        tp_wake_sleeper(shm, seat, rest);
}

/* Seats 64 * group and up whose workers are idle and able to run. */
static inline uint64_t tp_idle_seats(const struct tp_shm *shm, uint32_t group)
{
    uint64_t idle = tp_load(&shm->header->idle[group]);
    return idle ? idle & ~tp_load(&shm->header->stopped[group]) : 0;
}

/* Makes sure that one idle worker will look at the queue; it kicks the next if it leaves anything behind.
 * Always the lowest seat, so that the others stay cold and can time out. */
static inline void tp_kick(struct tp_shm *shm)
{
    for (uint32_t group = 0, span = tp_seat_span(shm); group * 64 < span; group++) {
        uint64_t idle = tp_idle_seats(shm, group);
        if (idle) {
            tp_wake(shm, group * 64 + (uint32_t)__builtin_ctzll(idle));
            return;
        }
    }
}

static inline bool tp_seat_is_marked(const _Atomic uint64_t *bitmap, uint32_t seat)
{
    return tp_load(&bitmap[seat / 64]) >> seat % 64 & 1;
}

static inline void tp_mark_seat(_Atomic uint64_t *bitmap, uint32_t seat, bool marked)
{
    if (marked)
        atomic_fetch_or(&bitmap[seat / 64], UINT64_C(1) << (seat % 64));
    else
        atomic_fetch_and(&bitmap[seat / 64], ~(UINT64_C(1) << (seat % 64)));
}
