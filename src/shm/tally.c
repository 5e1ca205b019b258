/* The count of the ring's holes. Whoever makes one adds it, and submitters to a full queue read it. */
#include "shm/tally.h"

#include "os/fault.h"

#include <sys/param.h>

/* An entry is lap:47 | value:17. Its lap is twice the ring's, as the queue can lie across two of those. */
enum { FAN_BITS = 4, FAN = 1 << FAN_BITS, LEVELS = 4, VALUE_BITS = FAN_BITS * LEVELS + 1 };

static uint64_t span_of(int level)
{
    return UINT64_C(1) << FAN_BITS * (level + 1);
}

static bool has_level(const struct tp_shm *shm, int level)
{
    return level < LEVELS && span_of(level) <= shm->ring_mask;
}

static uint64_t lap_of(const struct tp_shm *shm, uint64_t position)
{
    return position >> (shm->ring_shift + 1) << VALUE_BITS;
}

/* As in a heap, a level with N entries begins at entry N. */
static _Atomic uint64_t *entry_of(const struct tp_shm *shm, int level, uint64_t position)
{
    uint64_t positions = UINT64_C(2) << shm->ring_shift;
    return &shm->segment->tally[(positions + (position & (positions - 1))) >> FAN_BITS * (level + 1)];
}

size_t tp_tally_bytes(const struct tp_shm *shm)
{
    return (sizeof(uint64_t) * 4 << shm->ring_shift) / FAN;
}

static uint64_t value_of(const struct tp_shm *shm, int level, uint64_t position)
{
    uint64_t value = tp_load(entry_of(shm, level, position)) - lap_of(shm, position);
    return value >> VALUE_BITS ? 0 : value;
}

static uint64_t holes_under(const struct tp_shm *shm, int level, uint64_t position)
{
    uint64_t value = value_of(shm, level, position);
    return level ? value : (uint64_t)__builtin_popcountll(value);
}

void tp_tally_add(struct tp_shm *shm, uint64_t position)
{
    uint64_t lap = lap_of(shm, position), bit = UINT64_C(1) << position % FAN;
    _Atomic uint64_t *bits = entry_of(shm, 0, position);
    tp_store_max(bits, lap);
    for (uint64_t seen = tp_load(bits); !((seen - lap) >> VALUE_BITS) && !tp_cas(bits, &seen, seen | bit);)
        continue;
    for (int level = 1; has_level(shm, level); level++) {
        TP_FAULT_POINT("tally.adding");
        uint64_t first = position & -span_of(level), sum = 0;
        for (uint64_t i = 0; i < FAN; i++)
            sum += holes_under(shm, level - 1, first + i * span_of(level - 1));
        tp_store_max(entry_of(shm, level, position), lap + sum);
    }
}

uint64_t tp_tally_count(const struct tp_shm *shm, uint64_t from, uint64_t limit)
{
    uint64_t count = 0;
    for (uint64_t at = from; at < limit;) {
        int level = -1;
        while (has_level(shm, level + 1) && at % span_of(level + 1) == 0 && limit - at >= span_of(level + 1))
            level++;
        if (level >= 0) {
            count += holes_under(shm, level, at);
            at += span_of(level);
        } else {
            uint64_t part = MIN(FAN - at % FAN, limit - at);
            count += (uint64_t)__builtin_popcountll(value_of(shm, 0, at) >> at % FAN & ((1U << part) - 1));
            at += part;
        }
    }
    return count;
}
