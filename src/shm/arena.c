/* Extents. Clients claim them for inputs and workers for replies; the supervisor trims them. */
#include "shm/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { WARM_EXTENTS = 32 };

#define TRIMMING UINT64_MAX

/* Gives back the memory of extents that the caller owns. `reserved` is cleared first, so that a death cannot
 * leave it counting memory that is gone. */
static void release_memory(struct tp_shm *shm, uint32_t size_class, uint32_t first, uint32_t count)
{
    for (uint32_t number = first; number < first + count; number++)
        tp_store(&tp_class_extents(shm, size_class)[number].reserved, 0);
    fallocate(shm->fds[TP_FD_ARENA], FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              (off_t)tp_extent_offset(shm, tp_extent_ref(size_class, first)),
              (off_t)(count * tp_class_size(size_class)));
}

void tp_arena_ask_for_trim(struct tp_shm *shm)
{
    tp_store(&shm->header->trim_watch, TP_TRIM_NOTED);
    TP_FAULT_POINT("arena.before_wake");
    tp_wake_supervisor(shm);
}

static int pick(struct tp_shm *shm, const struct tp_table *table, uint32_t size_class)
{
    /* Large extents are taken lowest first, so that a few stay warm and the rest get trimmed. */
    if (tp_class_size(size_class) >= TP_MAPPABLE_BYTES)
        for (uint32_t number = 0; number < MIN(tp_class_count(shm, size_class), WARM_EXTENTS); number++)
            if (tp_table_try(table, number))
                return (int)number;
    int number = tp_table_claim(shm, table, tp_load_relaxed(&shm->next_extent[size_class]));
    tp_store_relaxed(&shm->next_extent[size_class], (uint32_t)MAX(number + 1, 0));
    return number;
}

static int reserve(struct tp_shm *shm, uint32_t ref, size_t length)
{
    struct tp_extent *extent = &tp_class_extents(shm, tp_extent_class(ref))[tp_extent_number(ref)];
    size_t done = tp_load_relaxed(&extent->reserved);
    if (tp_likely(done >= length))
        return 0;
    size_t wanted = MIN(roundup(length, TP_RESERVE_STEP), tp_extent_size(ref));
    int rc = tp_reserve(shm->fds[TP_FD_ARENA], tp_extent_offset(shm, ref) + done, wanted - done);
    TP_FAULT_POINT("arena.reserved");
    if (rc < 0)
        return -ENOSPC;
    tp_store_relaxed(&extent->reserved, (uint32_t)wanted);
    if (tp_load(&shm->header->trim_watch) != TP_TRIM_NOTED)
        tp_arena_ask_for_trim(shm);
    return 0;
}

static int claim(struct tp_shm *shm, uint32_t index, _Atomic uint32_t *ref, size_t length,
                 uint32_t size_class)
{
    struct tp_table table = tp_arena_table(shm, size_class, index, ref);
    int number = pick(shm, &table, size_class);
    if (number < 0) {
        tp_store_relaxed(ref, 0);
        return -ENOSPC;
    }
    TP_FAULT_POINT("arena.claimed");
    tp_store_relaxed(&tp_class_extents(shm, size_class)[number].use, TP_EXTENT_USED);
    if (tp_likely(reserve(shm, tp_extent_ref(size_class, (uint32_t)number), length) == 0))
        return 0;
    if (tp_class_size(size_class) >= TP_MAPPABLE_BYTES)
        release_memory(shm, size_class, (uint32_t)number, 1);
    tp_arena_free(shm, index, ref);
    return -ENOSPC;
}

/* Free extents of other sizes may hold the memory that a claim needs now. */
static void reclaim(struct tp_shm *shm, uint32_t index, _Atomic uint32_t *ref)
{
    for (uint32_t size_class = tp_class_for((size_t)getpagesize()); size_class < TP_SIZE_CLASSES;
         size_class++) {
        struct tp_table table = tp_arena_table(shm, size_class, index, ref);
        for (uint32_t number = 0; number < tp_class_count(shm, size_class); number++) {
            if (tp_load_relaxed(&tp_class_extents(shm, size_class)[number].reserved) &&
                tp_table_try(&table, number)) {
                release_memory(shm, size_class, number, 1);
                tp_arena_free(shm, index, ref);
            }
        }
    }
    tp_store_relaxed(ref, 0);
}

int tp_arena_claim_anywhere(struct tp_shm *shm, uint32_t index, _Atomic uint32_t *ref, size_t length,
                            uint32_t size_class)
{
    if (tp_likely(claim(shm, index, ref, length, size_class) == 0))
        return 0;
    reclaim(shm, index, ref);
    return claim(shm, index, ref, length, size_class);
}

int tp_arena_extend(struct tp_shm *shm, uint32_t index, uint32_t ref, size_t length)
{
    if (reserve(shm, ref, length) == 0)
        return 0;
    reclaim(shm, index, &shm->slots[index].next_reply_extent);
    return reserve(shm, ref, length);
}

/* Trims the extents that share a page, all or none. Returns true if they are free but must wait for the next
 * trim. A claim marks an extent USED before reserving, so a killed claimant's memory is found too. */
static bool trim_group(struct tp_shm *shm, uint32_t size_class, uint32_t first, uint32_t count)
{
    struct tp_extent *group = tp_class_extents(shm, size_class) + first;
    bool used = false, trimmed = true;
    for (uint32_t i = 0; i < count; i++) {
        if (tp_load(&group[i].owner) != 0)
            return false;
        used |= tp_load_relaxed(&group[i].use) == TP_EXTENT_USED;
        trimmed &= tp_load_relaxed(&group[i].use) == TP_EXTENT_TRIMMED;
    }
    if (trimmed)
        return false;

    uint32_t held = 0;
    for (uint64_t vacant = 0; held < count && tp_cas(&group[held].owner, &vacant, TRIMMING);)
        held++;
    bool spared = used || held < count;
    if (!spared)
        release_memory(shm, size_class, first, count);
    while (held--) {
        tp_store_relaxed(&group[held].use, spared ? TP_EXTENT_IDLE : TP_EXTENT_TRIMMED);
        tp_store(&group[held].owner, 0);
    }
    return spared;
}

bool tp_arena_trim(struct tp_shm *shm)
{
    bool spared = false;
    for (uint32_t size_class = 0; size_class < TP_SIZE_CLASSES; size_class++) {
        uint32_t per_page = (uint32_t)MAX((size_t)getpagesize() / tp_class_size(size_class), 1);
        for (uint32_t first = 0; first + per_page <= tp_class_count(shm, size_class); first += per_page)
            spared |= trim_group(shm, size_class, first, per_page);
    }
    return spared;
}
