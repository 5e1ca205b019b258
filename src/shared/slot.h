/* The end of a task's life, which a worker, a client or the supervisor may bring about. */
#pragma once

#include "shared/fault.h"
#include "shared/feed.h"
#include "shared/shm.h"

#include <string.h>

/* The id of the job that a task runs, or 0 if it is not a job's. */
static inline uint64_t tp_slot_job(const struct tp_slot *slot)
{
    return tp_peek(&slot->submitter) == TP_KEEPER_CLIENT ? tp_peek(&slot->tag) : 0;
}

/* memmove, without the call for a payload of a few words. */
TP_HOT void tp_copy(void *to, const void *from, size_t length)
{
    if (length >= 8 && length <= 16) {
        uint64_t first, last;
        memcpy(&first, from, 8);
        memcpy(&last, (const char *)from + length - 8, 8);
        memcpy(to, &first, 8);
        memcpy((char *)to + length - 8, &last, 8);
    } else if (length) {
        memmove(to, from, length);
    }
}

void tp_slot_free_extents(struct tp_shm *shm, uint32_t index);

/* Frees a slot that nobody else can touch: one that is HELD, or ENDED and the caller's. */
static inline void tp_slot_free(struct tp_shm *shm, uint32_t index)
{
    struct tp_slot *slot = &shm->slots[index];
    if (tp_unlikely(tp_peek(&slot->input_extent) | tp_peek(&slot->reply_extent)))
        tp_slot_free_extents(shm, index);
    TP_FAULT_POINT("slot.before_free");
    tp_publish(&slot->word, 0);
}

/* Tells whoever waits that the slot has ended. `word` has the flags that it ended with. Safe to repeat. */
void tp_slot_announce(struct tp_shm *shm, uint32_t index, uint64_t word, uint32_t submitter);

/* Repeats the announcement for a slot whose ender may have died or been stopped halfway. Returns whether
 * the slot has ended and somebody listens. */
bool tp_slot_announce_again(struct tp_shm *shm, uint32_t index);

/* Ends a RUNNING task whose result is in its slot, for its worker or in its dead worker's place. Returns
 * false if the word is no longer *word, which it updates. */
bool tp_slot_finish(struct tp_shm *shm, uint32_t index, uint64_t *word, enum tp_outcome outcome);

/* Ends a QUEUED or HANDED task without running it, as client `me`. Returns false if its word is no longer
 * `word`. */
bool tp_slot_withdraw(struct tp_shm *shm, uint32_t index, uint64_t word, enum tp_outcome outcome,
                      uint32_t me);
