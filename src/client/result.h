/* Reading an ended task's result from its slot. Runs in clients. */
#pragma once

#include "client/pool.h"
#include "shm/extent.h"
#include "shm/payload.h"

enum { TP_RESULTS_AHEAD = 12 };

static inline enum tp_outcome tp_outcome_of(uint64_t word)
{
    return (enum tp_outcome)MIN(tp_word_owner(word) & ~TP_ENDED_WITH_RESULT, TP_LOST);
}

/* Call it for each result that was ready without a wait. A caller that finds one after another is usually
 * going through neighbouring slots. */
TP_HOT void tp_continue_streak(tp_pool *pool, uint32_t index)
{
    uint32_t streak = tp_load_relaxed(&pool->streak);
    if (streak)
        tp_prefetch_to_write(&pool->shm.slots[(index + TP_RESULTS_AHEAD) % TP_SLOTS]);
    tp_store_relaxed(&pool->streak, streak + 1);
}

/* Points the result at a reply that is in the arena. */
void tp_read_long_reply(tp_pool *pool, const struct tp_slot *slot, tp_result *result);

/* `state` is that of the task's id, and `word` its word. */
TP_HOT void tp_read_result(tp_pool *pool, uint32_t index, uint32_t state, uint64_t word, tp_result *result)
{
    const struct tp_slot *slot = &pool->shm.slots[index];
    tp_store_relaxed(&pool->worker_cpu, tp_load_relaxed(&slot->cpu));
    if (!result)
        return;
    *result = (tp_result){.outcome = TP_OK,
                          .data = slot->bytes,
                          .user = state & TP_ID_HAS_USER ? tp_load_relaxed(&pool->users)[index] : 0};
    if (tp_unlikely(tp_word_owner(word) != (TP_OK | TP_ENDED_WITH_RESULT))) {
        result->outcome = tp_outcome_of(word);
        if (!(tp_word_owner(word) & TP_ENDED_WITH_RESULT))
            return;
        if (result->outcome == TP_FAILED || result->outcome == TP_CRASHED) {
            result->code = (int)tp_load_relaxed(&slot->limit_or_code);
            result->signal = tp_load_relaxed(&slot->signal);
        }
    }
    uint32_t length = tp_load_relaxed(&slot->length);
    if (tp_load_relaxed(&slot->reply_extent) || length > TP_ANNEX_BYTES) {
        tp_read_long_reply(pool, slot, result);
        return;
    }
    result->len = length;
    if (length > TP_INLINE_BYTES) {
        result->data = tp_short_payload(&pool->shm, index, length);
        tp_annex_look_ahead(&pool->shm, index, TP_RESULTS_AHEAD);
    }
}
