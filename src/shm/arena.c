/* Extents. Clients claim them for inputs and workers for replies; the supervisor trims them. */
#include "shm/arena.h"

#include "os/fault.h"
#include "shm/table.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    SMALLEST_SHIFT = 6,
    BLOCK_SHIFT = 20, /* a size is mapped in blocks: two of 1 MiB, and then each twice the last */
    NUMBER_BITS = 24, /* a reference is (class + 1):8 | number:24 */
    LAST_FULL_CLASS = 10,
    WARM_EXTENTS = 32,
};
_Static_assert(TP_ARENA_BLOCKS == TP_CLASS_SPAN_SHIFT - BLOCK_SHIFT + 1, "blocks must cover a class");
_Static_assert(TP_CLASS_EXTENTS == 1 << (TP_CLASS_SPAN_SHIFT - SMALLEST_SHIFT - LAST_FULL_CLASS),
               "the classes above this one are limited by their span");

#define TRIMMING UINT64_MAX

static size_t class_size(uint32_t size_class)
{
    return (size_t)1 << (SMALLEST_SHIFT + size_class);
}

static uint32_t class_limit(uint32_t size_class)
{
    return TP_CLASS_EXTENTS >> (size_class > LAST_FULL_CLASS ? size_class - LAST_FULL_CLASS : 0);
}

static uint32_t class_for(size_t length)
{
    return length <= class_size(0) ? 0 : 64 - (uint32_t)__builtin_clzll(length - 1) - SMALLEST_SHIFT;
}

static struct tp_extent *class_extents(struct tp_shm *shm, uint32_t size_class)
{
    size_t first = size_class <= LAST_FULL_CLASS ? (size_t)size_class * TP_CLASS_EXTENTS
                                                 : (size_t)(LAST_FULL_CLASS + 2) * TP_CLASS_EXTENTS -
                                                       2 * (size_t)class_limit(size_class);
    return &shm->segment->extents[first];
}

static uint32_t class_count(struct tp_shm *shm, uint32_t size_class)
{
    uint64_t count = tp_load(&shm->header->extent_count[size_class]);
    return (uint32_t)MIN(count, class_limit(size_class));
}

static uint32_t ref_of(uint32_t size_class, uint32_t number)
{
    return (size_class + 1) << NUMBER_BITS | number;
}

static uint32_t ref_class(uint32_t ref)
{
    return (ref >> NUMBER_BITS) - 1;
}

static uint32_t ref_number(uint32_t ref)
{
    return ref & ((1U << NUMBER_BITS) - 1);
}

size_t tp_extent_size(uint32_t ref)
{
    uint32_t size_class = ref_class(ref);
    return size_class < TP_SIZE_CLASSES && ref_number(ref) < class_limit(size_class) ? class_size(size_class)
                                                                                     : 0;
}

uint64_t tp_extent_offset(const struct tp_shm *shm, uint32_t ref)
{
    return ((uint64_t)ref_class(ref) << shm->span_shift) + (uint64_t)ref_number(ref) * tp_extent_size(ref);
}

bool tp_arena_has(struct tp_shm *shm, uint32_t ref)
{
    return tp_extent_size(ref) && ref_number(ref) < class_count(shm, ref_class(ref));
}

static size_t block_size(uint32_t size_class, uint32_t block)
{
    return MAX(class_size(size_class), (size_t)1 << BLOCK_SHIFT) << (block ? block - 1 : 0);
}

void *tp_arena_address(struct tp_shm *shm, uint32_t ref, size_t length)
{
    size_t size = tp_extent_size(ref);
    if (size == 0 || length > size)
        return NULL;
    uint32_t size_class = ref_class(ref);
    uint64_t in_class = (uint64_t)ref_number(ref) * size;
    uint64_t units = in_class >> MAX(SMALLEST_SHIFT + size_class, BLOCK_SHIFT);
    uint32_t number = units ? 64 - (uint32_t)__builtin_clzll(units) : 0;
    size_t bytes = block_size(size_class, number), in_block = in_class & (bytes - 1);
    char *block = tp_load(&shm->blocks[size_class][number]);
    if (tp_unlikely(!block)) {
        char *mine = tp_map_guarded(shm, shm->fds[TP_FD_ARENA], tp_extent_offset(shm, ref) - in_block, bytes);
        if (!mine)
            return NULL;
        if (tp_cas(&shm->blocks[size_class][number], &block, mine))
            block = mine;
        else
            tp_unmap_guarded(shm, mine, bytes);
    }
    return block + in_block;
}

void tp_arena_unmap(struct tp_shm *shm)
{
    for (uint32_t size_class = 0; size_class < TP_SIZE_CLASSES; size_class++)
        for (uint32_t block = 0; block < TP_ARENA_BLOCKS; block++)
            tp_unmap_guarded(shm, tp_load(&shm->blocks[size_class][block]), block_size(size_class, block));
}

/* Gives back the memory of extents that the caller owns. `reserved` is cleared first, so that a death cannot
 * leave it counting memory that is gone. */
static void release_memory(struct tp_shm *shm, uint32_t size_class, uint32_t first, uint32_t count)
{
    for (uint32_t number = first; number < first + count; number++)
        tp_store(&class_extents(shm, size_class)[number].reserved, 0);
    fallocate(shm->fds[TP_FD_ARENA], FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              (off_t)tp_extent_offset(shm, ref_of(size_class, first)),
              (off_t)(count * class_size(size_class)));
}

static void tell_supervisor(struct tp_shm *shm)
{
    tp_store(&shm->header->trim_watch, TP_TRIM_NOTED);
    TP_FAULT_POINT("arena.before_wake");
    tp_wake_supervisor(shm);
}

/* The value of extent.owner for a slot's input or reply. The two differ, so that a stale reference in one
 * cannot free the other, and a reply may use the input's extent without owning it. */
static uint64_t signature(struct tp_shm *shm, uint32_t index, const _Atomic uint32_t *ref)
{
    return 2 * (uint64_t)index + (ref == &shm->slots[index].input_extent ? 1 : 2);
}

static struct tp_table class_table(struct tp_shm *shm, uint32_t size_class, uint32_t index,
                                   _Atomic uint32_t *ref)
{
    return (struct tp_table){
        .entries = class_extents(shm, size_class),
        .entry_bytes = sizeof(struct tp_extent),
        .count = &shm->header->extent_count[size_class],
        .limit =
            (uint32_t)MIN(class_limit(size_class), (UINT64_C(1) << shm->span_shift) / class_size(size_class)),
        .least_growth = class_size(size_class) < TP_MAPPABLE_BYTES ? 64 : 1,
        .signature = signature(shm, index, ref),
        .intent = ref,
        .intent_base = ref_of(size_class, 0),
    };
}

void tp_arena_free(struct tp_shm *shm, uint32_t index, _Atomic uint32_t *ref)
{
    uint32_t named = tp_load_relaxed(ref);
    if (tp_extent_size(named) != 0) {
        uint64_t mine = signature(shm, index, ref);
        TP_FAULT_POINT("arena.before_free");
        tp_cas(&class_extents(shm, ref_class(named))[ref_number(named)].owner, &mine, 0);
        TP_FAULT_POINT("arena.freed");
        if (tp_unlikely(tp_load(&shm->header->trim_watch) == TP_TRIM_WATCH_FREES))
            tell_supervisor(shm);
    }
    tp_store_release(ref, 0);
}

static int pick(struct tp_shm *shm, const struct tp_table *table, uint32_t size_class)
{
    /* Large extents are taken lowest first, so that a few stay warm and the rest get trimmed. */
    if (class_size(size_class) >= TP_MAPPABLE_BYTES)
        for (uint32_t number = 0; number < MIN(class_count(shm, size_class), WARM_EXTENTS); number++)
            if (tp_table_try(table, number))
                return (int)number;
    int number = tp_table_claim(shm, table, tp_load_relaxed(&shm->next_extent[size_class]));
    tp_store_relaxed(&shm->next_extent[size_class], (uint32_t)MAX(number + 1, 0));
    return number;
}

static int reserve(struct tp_shm *shm, uint32_t ref, size_t length)
{
    struct tp_extent *extent = &class_extents(shm, ref_class(ref))[ref_number(ref)];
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
        tell_supervisor(shm);
    return 0;
}

static int claim(struct tp_shm *shm, uint32_t index, _Atomic uint32_t *ref, size_t length,
                 uint32_t size_class)
{
    struct tp_table table = class_table(shm, size_class, index, ref);
    int number = pick(shm, &table, size_class);
    if (number < 0) {
        tp_store_relaxed(ref, 0);
        return -ENOSPC;
    }
    TP_FAULT_POINT("arena.claimed");
    tp_store_relaxed(&class_extents(shm, size_class)[number].use, TP_EXTENT_USED);
    if (tp_likely(reserve(shm, ref_of(size_class, (uint32_t)number), length) == 0))
        return 0;
    if (class_size(size_class) >= TP_MAPPABLE_BYTES)
        release_memory(shm, size_class, (uint32_t)number, 1);
    tp_arena_free(shm, index, ref);
    return -ENOSPC;
}

/* Free extents of other sizes may hold the memory that a claim needs now. */
static void reclaim(struct tp_shm *shm, uint32_t index, _Atomic uint32_t *ref)
{
    for (uint32_t size_class = class_for((size_t)getpagesize()); size_class < TP_SIZE_CLASSES; size_class++) {
        struct tp_table table = class_table(shm, size_class, index, ref);
        for (uint32_t number = 0; number < class_count(shm, size_class); number++) {
            if (tp_load_relaxed(&class_extents(shm, size_class)[number].reserved) &&
                tp_table_try(&table, number)) {
                release_memory(shm, size_class, number, 1);
                tp_arena_free(shm, index, ref);
            }
        }
    }
    tp_store_relaxed(ref, 0);
}

int tp_arena_claim(struct tp_shm *shm, uint32_t index, _Atomic uint32_t *ref, size_t length,
                   size_t least_size)
{
    uint32_t size_class = class_for(MAX(length, least_size));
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
    struct tp_extent *group = class_extents(shm, size_class) + first;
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
        uint32_t per_page = (uint32_t)MAX((size_t)getpagesize() / class_size(size_class), 1);
        for (uint32_t first = 0; first + per_page <= class_count(shm, size_class); first += per_page)
            spared |= trim_group(shm, size_class, first, per_page);
    }
    return spared;
}
