/* Ending and freeing tasks. Runs in every process. */
#include "shared/slot.h"

#include "shared/arena.h"
#include "shared/doorbell.h"
#include "shared/fault.h"
#include "shared/ring.h"

void tp_slot_free_extents(struct tp_shm *shm, uint32_t index)
{
    tp_arena_free(shm, index, &shm->slots[index].input_extent);
    tp_arena_free(shm, index, &shm->slots[index].reply_extent);
}

inline void tp_slot_announce(struct tp_shm *shm, uint32_t index, uint64_t word, uint32_t submitter)
{
    /* The bell is read after the slot ended. If it has been reused since, its waiter needs no ring. */
    if (tp_unlikely(word & TP_WORD_WAITER)) {
        TP_FAULT_POINT("announce.before_ring");
        tp_doorbell_ring(shm, &shm->header->bells[tp_load(&shm->slots[index].waiter) % TP_BELLS].doorbell);
    }
    if (tp_unlikely(tp_load(&shm->header->has_feed[submitter % TP_CLIENTS])))
        tp_feed_mark(shm, submitter % TP_CLIENTS, index);
}

bool tp_slot_announce_again(struct tp_shm *shm, uint32_t index)
{
    uint64_t word = tp_load(&shm->slots[index].word);
    if (tp_word_phase(word) != TP_PHASE_ENDED)
        return false;
    uint32_t submitter = tp_peek(&shm->slots[index].submitter) % TP_CLIENTS;
    tp_slot_announce(shm, index, word, submitter);
    return word & TP_WORD_WAITER || tp_load(&shm->header->has_feed[submitter]);
}

/* Counted before the CAS, so that whoever has seen the outcome finds it in the statistics. */
TP_HOT bool cas_counting(struct tp_shm *shm, uint32_t index, uint64_t *word, uint64_t next,
                         enum tp_outcome outcome)
{
    if (tp_likely(outcome == TP_OK))
        return tp_cas(&shm->slots[index].word, word, next);
    atomic_fetch_add(&shm->header->outcomes[outcome], 1);
    TP_FAULT_POINT("outcome.counted");
    if (tp_cas(&shm->slots[index].word, word, next))
        return true;
    atomic_fetch_sub(&shm->header->outcomes[outcome], 1);
    return false;
}

bool tp_slot_finish(struct tp_shm *shm, uint32_t index, uint64_t *word, enum tp_outcome outcome)
{
    struct tp_slot *slot = &shm->slots[index];
    uint32_t submitter = tp_peek(&slot->submitter);
    outcome = tp_word_outcome_or(*word, outcome);
    if (*word & TP_WORD_DETACHED) {
        if (tp_peek(&slot->input_extent) | tp_peek(&slot->reply_extent))
            tp_slot_free_extents(shm, index);
        TP_FAULT_POINT("finish.before_free");
        return cas_counting(shm, index, word, 0, outcome);
    }
    /* Killed here: still RUNNING, so recovery ignores the result and reports a crash. */
    TP_FAULT_POINT("finish.before_end");
    if (!cas_counting(shm, index, word, tp_word_moved(*word, TP_PHASE_ENDED, outcome | TP_ENDED_WITH_RESULT),
                      outcome))
        return false;
    /* Killed here: the outcome stands, and recovery announces it. */
    TP_FAULT_POINT("finish.ended");
    tp_slot_announce(shm, index, *word, submitter);
    return true;
}

bool tp_slot_withdraw(struct tp_shm *shm, uint32_t index, uint64_t word, enum tp_outcome outcome, uint32_t me)
{
    uint32_t submitter = tp_word_owner(word);
    bool detached = word & TP_WORD_DETACHED;
    /* First, so that no submitter can count this place as taken once it is free. */
    if (tp_word_phase(word) == TP_PHASE_QUEUED)
        tp_raise(&shm->header->hole, tp_ring_position(shm, word));
    TP_FAULT_POINT("withdraw.before_end");
    /* A detached task becomes mine to free, and recovery's if I die. */
    uint64_t next =
        detached ? tp_word(TP_PHASE_HELD, me, 0, 0) : tp_word_moved(word, TP_PHASE_ENDED, outcome);
    if (!cas_counting(shm, index, &word, next, outcome))
        return false;
    TP_FAULT_POINT("withdraw.ended");
    if (detached)
        tp_slot_free(shm, index);
    else
        tp_slot_announce(shm, index, word, submitter);
    tp_announce_room(shm);
    return true;
}
