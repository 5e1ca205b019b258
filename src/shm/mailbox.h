/* A mailbox carries one task past the queue to one seat: a direct hand-off, or a new worker's first task.
 * It outlives the worker, so a task in it passes to the replacement.
 *
 * The word: ticket:41 | index:20 | sealed:1 | state:2. Shutdown seals it, after which nothing is put in. */
#pragma once

#include "shm/shm.h"

enum tp_mailbox_state { TP_MAILBOX_SHUT, TP_MAILBOX_OPEN, TP_MAILBOX_FULL };

#define TP_MAILBOX_SEALED UINT64_C(4)

static inline enum tp_mailbox_state tp_mailbox_state(uint64_t mailbox)
{
    return (enum tp_mailbox_state)(mailbox & 3);
}

/* Turns a slot that the caller holds into a HANDED one, and returns the hand-off to put in a mailbox. */
uint64_t tp_make_handoff(struct tp_shm *shm, uint32_t index, uint64_t held);

static inline uint32_t tp_handoff_index(uint64_t handoff)
{
    return (handoff >> 3) & TP_INDEX_MASK;
}

bool tp_is_handoff_ticket(const struct tp_shm *shm, uint64_t ticket);

/* The word of the task that a mailbox's content names, or 0 if there is none or it is no longer HANDED. */
uint64_t tp_handoff_task(const struct tp_shm *shm, uint64_t handoff);

/* Hands a held slot to an idle worker. If none is there, its word is `held` again. */
bool tp_mailbox_offer(struct tp_shm *shm, uint32_t index, uint64_t held);

/* Whether a slot with this HANDED word is in a mailbox, and so was accepted. Meaningful only if the slot
 * still has that word afterwards. */
bool tp_mailbox_holds(struct tp_shm *shm, uint64_t word);

/* Whether an offer would succeed. */
bool tp_mailbox_any_open(struct tp_shm *shm);

/* Opens or shuts a mailbox. Returns false, and leaves it, if it holds a task that is still HANDED. */
bool tp_mailbox_set(struct tp_shm *shm, struct tp_seat *seat, enum tp_mailbox_state state);
