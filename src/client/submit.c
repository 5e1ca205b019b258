/* Filling a slot with a task, in each of the ways to submit one. Runs in clients. */
#include "client/pool.h"

#include "shared/arena.h"
#include "shared/fault.h"
#include "shared/names.h"
#include "shared/settings.h"
#include "shared/slot.h"
#include "shared/spin.h"
#include "shared/table.h"

#include <errno.h>
#include <string.h>

/* The table's last slots are for handles that hold few, so that no hoarders can shut everyone else out. */
enum { FEW_IDS = 16, RESERVED_SLOTS = 32768 };

/* Beside the public flags, for tp_offer. */
#define CALLER_WAITS 0x80000000U

struct request {
    uint16_t handler;
    uint32_t timeout_ms, flags;
};

TP_HOT int read_request(tp_pool *pool, const char *handler, const tp_task_options *options,
                        struct request *request)
{
    tp_task_options ours = {0};
    if (tp_unlikely(!pool || !handler))
        return -EINVAL;
    if (options && (tp_struct_import(&ours, sizeof ours, options) < 0 || ours.flags > TP_BLOCK))
        return -EINVAL;
    int place = tp_peek(&pool->last_handler);
    const struct tp_name *last = &pool->shm.header->names[place];
    if (tp_unlikely(tp_load(&last->state) != TP_NAME_SERVED ||
                    strncmp(last->text, handler, sizeof last->text) != 0)) {
        place = tp_name_find(&pool->shm, handler);
        tp_jot(&pool->last_handler, (uint16_t)MAX(place, 0));
    }
    *request = (struct request){(uint16_t)place, ours.timeout_ms, ours.flags};
    return place < 0 ? -ENOENT : 0;
}

TP_HOT uint64_t held_word(const tp_pool *pool, bool wanted)
{
    return tp_word(TP_PHASE_HELD, pool->client, 0, wanted ? 0 : TP_WORD_DETACHED);
}

static __attribute__((noinline)) int search_for_slot(tp_pool *pool, uint64_t held, uint32_t hint)
{
    bool hoards = tp_peek(&pool->live_ids) > FEW_IDS && pool->client != TP_KEEPER_CLIENT;
    const struct tp_table table = {
        .entries = pool->shm.slots,
        .entry_bytes = sizeof(struct tp_slot),
        .count = &pool->shm.header->slot_count,
        .limit = hoards ? TP_SLOTS - RESERVED_SLOTS : TP_SLOTS,
        .least_growth = 256,
        .signature = held,
    };
    return tp_table_claim(&pool->shm, &table, hint);
}

TP_HOT int claim_slot(tp_pool *pool, uint64_t held)
{
    struct tp_shm *shm = &pool->shm;
    uint32_t hint = tp_peek(&shm->next_slot);
    uint64_t vacant = 0;
    if (tp_unlikely(tp_peek(&pool->live_ids) >= pool->quota && !(held & TP_WORD_DETACHED)))
        return -ENOBUFS;
    int index = (int)hint;
    if (tp_unlikely(hint >= tp_slot_count(shm) || hint >= TP_SLOTS - RESERVED_SLOTS ||
                    tp_peek(&shm->slots[hint].word) || !tp_cas(&shm->slots[hint].word, &vacant, held)))
        index = search_for_slot(pool, held, hint);
    TP_FAULT_POINT("submit.held");
    if (tp_likely(index >= 0))
        tp_jot(&shm->next_slot, (uint32_t)index + 1);
    return index;
}

/* Claims a slot with room for an input, which goes at *input. */
TP_HOT int reserve(tp_pool *pool, uint64_t held, size_t length, size_t least_size, void **input)
{
    if (tp_unlikely(length > TP_MAX_PAYLOAD))
        return -EMSGSIZE;
    int index = claim_slot(pool, held);
    if (tp_unlikely(index < 0))
        return index;
    struct tp_slot *slot = &pool->shm.slots[index];
    tp_jot(&slot->submitter, (uint16_t)pool->client);
    tp_jot(&slot->length, (uint32_t)length);
    *input = slot->bytes;
    if (tp_likely(MAX(length, least_size) <= TP_INLINE_BYTES))
        return index;

    int rc = tp_arena_claim(&pool->shm, (uint32_t)index, &slot->input_extent, length, least_size);
    if (rc == 0 && (*input = tp_arena_address(&pool->shm, tp_peek(&slot->input_extent), length)))
        return index;
    tp_slot_free(&pool->shm, (uint32_t)index);
    return rc < 0 ? rc : -ENOMEM;
}

TP_HOT void address(struct tp_slot *slot, struct request request, uint64_t tag)
{
    tp_jot(&slot->tag, tag);
    tp_jot(&slot->handler, request.handler);
    tp_jot(&slot->limit_or_code, request.timeout_ms);
    tp_jot(&slot->cpu, tp_cpu());
    TP_FAULT_POINT("submit.filled");
}

/* For a task that never reached the pool, so that no other process knows of it. */
static void end_here(tp_pool *pool, uint32_t index, uint64_t held, uint32_t outcome)
{
    if (held & TP_WORD_DETACHED) {
        tp_slot_free(&pool->shm, index);
        return;
    }
    if (outcome == TP_DISCARDED)
        tp_slot_free_extents(&pool->shm, index);
    tp_store(&pool->shm.slots[index].word, tp_word(TP_PHASE_ENDED, outcome, 0, 0));
    TP_FAULT_POINT("submit.ended_here");
    tp_slot_announce(&pool->shm, index, 0, pool->client);
}

static void count_verdict(tp_pool *pool, int verdict)
{
    if (verdict == TP_DISCARD)
        atomic_fetch_add(&pool->shm.header->outcomes[TP_DISCARDED], 1);
    else if (verdict == -EAGAIN || verdict == -ESHUTDOWN)
        atomic_fetch_add(&pool->shm.header->rejected, 1);
}

static int follow_verdict(tp_pool *pool, uint32_t index, uint64_t held, uint32_t flags, int verdict)
{
    while (verdict == TP_MUST_WAIT) {
        if (flags & CALLER_WAITS)
            return -EAGAIN;
        tp_await_room(pool);
        verdict = tp_admit(pool, index, held, flags);
    }
    if (verdict == TP_DISCARD) {
        end_here(pool, index, held, TP_DISCARDED);
    } else if (verdict == TP_RUN_HERE) {
        int outcome = tp_run_here(pool, index);
        if (outcome >= 0)
            end_here(pool, index, held, (uint32_t)outcome | TP_ENDED_WITH_RESULT);
        else
            verdict = outcome;
    }
    count_verdict(pool, verdict);
    return MIN(verdict, 0);
}

static __attribute__((noinline)) int dispatch_slowly(tp_pool *pool, uint32_t index, uint64_t held,
                                                     uint32_t flags, int verdict)
{
    atomic_fetch_add(&pool->slow_submits, 1);
    int rc = follow_verdict(pool, index, held, flags, verdict);
    atomic_fetch_sub(&pool->slow_submits, 1);
    return rc;
}

/* After an error the caller still holds the slot. */
TP_HOT int dispatch(tp_pool *pool, uint32_t index, uint64_t held, struct request request, tp_id id)
{
    address(&pool->shm.slots[index], request, id);
    int verdict = tp_admit(pool, index, held, request.flags);
    return tp_likely(verdict == TP_ACCEPTED) ? 0 : dispatch_slowly(pool, index, held, request.flags, verdict);
}

TP_HOT int submit(tp_pool *pool, struct request request, const void *in, size_t len, tp_id *id)
{
    void *input;
    uint64_t held = held_word(pool, id != NULL);
    if (tp_unlikely(!in && len))
        return -EINVAL;
    int index = reserve(pool, held, len, 0, &input);
    if (tp_unlikely(index < 0))
        return index;
    tp_copy(input, in, len);

    /* The id is live first, because another thread's tp_next may see the task end before this returns. */
    tp_id given = id ? tp_hold_begin(pool, (uint32_t)index, 0) : 0;
    int rc = dispatch(pool, (uint32_t)index, held, request, given);
    if (tp_likely(rc == 0 && id))
        *id = given;
    else if (id)
        tp_release(pool, given);
    else if (rc < 0)
        tp_slot_free(&pool->shm, (uint32_t)index);
    return rc;
}

int tp_submit(tp_pool *pool, const char *handler, const void *in, size_t len, const tp_task_options *options,
              tp_id *id)
{
    struct request request;
    int rc = read_request(pool, handler, options, &request);
    return tp_unlikely(rc < 0) ? rc : submit(pool, request, in, len, id);
}

int tp_submit_batch(tp_pool *pool, const char *handler, const tp_input *inputs, size_t count,
                    const tp_task_options *options, tp_id *ids, size_t *submitted)
{
    struct request request;
    size_t done = 0;
    int rc = !inputs && count ? -EINVAL : read_request(pool, handler, options, &request);
    while (rc == 0 && done < count) {
        rc = submit(pool, request, inputs[done].data, inputs[done].len, ids ? &ids[done] : NULL);
        done += rc == 0;
    }
    if (submitted)
        *submitted = done;
    return rc;
}

int tp_input_buffer(tp_pool *pool, size_t len, void **in, tp_id *id)
{
    if (!pool || !in || !id)
        return -EINVAL;
    /* Always an extent, so that the caller never has a pointer into the task table. */
    int index = reserve(pool, held_word(pool, true), len, TP_INLINE_BYTES + 1, in);
    if (index >= 0)
        *id = tp_hold_begin(pool, (uint32_t)index, TP_HOLD_DRAFT);
    return MIN(index, 0);
}

int tp_submit_buffer(tp_pool *pool, const char *handler, tp_id id, size_t len, const tp_task_options *options)
{
    struct request request;
    int rc = read_request(pool, handler, options, &request);
    if (rc < 0)
        return rc;
    struct tp_slot *slot = &pool->shm.slots[tp_id_slot(id)];
    uint32_t hold = tp_hold(pool, id);
    if (!(hold & TP_HOLD_DRAFT) || len > tp_peek(&slot->length) ||
        !tp_hold_change(pool, id, hold, hold & ~(uint32_t)TP_HOLD_DRAFT))
        return -EINVAL;
    uint32_t reserved = tp_peek(&slot->length);
    tp_jot(&slot->length, (uint32_t)len);
    rc = dispatch(pool, tp_id_slot(id), held_word(pool, true), request, id);
    if (rc < 0) {
        tp_jot(&slot->length, reserved);
        tp_store(&pool->holds[tp_id_slot(id)], hold);
    }
    return rc;
}

int tp_offer(tp_pool *pool, const char *handler, const void *in, size_t len, uint32_t timeout_ms, tp_id *id)
{
    struct request request;
    int rc = read_request(pool, handler, NULL, &request);
    request.timeout_ms = timeout_ms;
    request.flags = TP_BLOCK | CALLER_WAITS;
    return rc < 0 ? rc : submit(pool, request, in, len, id);
}

int tp_submit_job(tp_pool *pool, const char *handler, uint64_t job, uint32_t timeout_ms, bool on_record,
                  tp_id *id)
{
    struct request request;
    void *input;
    uint64_t held = held_word(pool, true);
    int rc = read_request(pool, handler, NULL, &request);
    int index = rc < 0 ? rc : reserve(pool, held, sizeof job, 0, &input);
    if (index < 0)
        return index;
    memcpy(input, &job, sizeof job);
    request.timeout_ms = timeout_ms;
    address(&pool->shm.slots[index], request, job);

    *id = tp_hold_begin(pool, (uint32_t)index, 0);
    int verdict = tp_admit(pool, (uint32_t)index, held, on_record ? TP_BLOCK : 0);
    if (verdict != TP_ACCEPTED)
        tp_release(pool, *id);
    if (!on_record)
        count_verdict(pool, verdict);
    return verdict;
}
