/* Ending and freeing tasks. Runs in every process. */
#include "shm/slot.h"

#include "shm/arena.h"
#include "shm/ring.h"

void tp_slot_free_extents(struct tp_shm *shm, uint32_t index)
{
    tp_arena_free(shm, index, &shm->slots[index].input_extent);
    tp_arena_free(shm, index, &shm->slots[index].reply_extent);
}

bool tp_wake_waiter_again(struct tp_shm *shm, uint32_t index)
{
    uint64_t word = tp_load(&shm->slots[index].word);
    if (tp_word_phase(word) != TP_PHASE_ENDED)
        return false;
    uint32_t submitter = tp_load_relaxed(&shm->slots[index].submitter) % TP_CLIENTS;
    tp_wake_waiter(shm, index, word, submitter);
    return word & TP_WORD_WAITER || tp_load(&shm->header->has_feed[submitter]);
}

bool tp_slot_withdraw(struct tp_shm *shm, uint32_t index, uint64_t word, enum tp_outcome outcome, uint32_t me)
{
    uint32_t submitter = tp_word_owner(word);
    bool detached = word & TP_WORD_DETACHED;
    /* Record the hole first, so that no submitter counts this place as taken once it is free. */
    if (tp_word_phase(word) == TP_PHASE_QUEUED)
        tp_store_max(&shm->header->hole, tp_ring_position(shm, word));
    TP_FAULT_POINT("withdraw.before_end");
    /* A detached task becomes HELD by the caller, so that recovery frees it if the caller dies. */
    uint64_t next =
        detached ? tp_word(TP_PHASE_HELD, me, 0, 0) : tp_word_moved(word, TP_PHASE_ENDED, outcome);
    if (!tp_slot_cas_counting(shm, index, &word, next, outcome))
        return false;
    TP_FAULT_POINT("withdraw.ended");
    if (detached)
        tp_slot_free(shm, index);
    else
        tp_wake_waiter(shm, index, word, submitter);
    tp_wake_for_room(shm);
    return true;
}
