/* Payloads too long for a slot live in extents of a second, sparse shared file. An extent's size and number
 * give its offset, so there is no allocator state beyond who owns each. Extents are reused, because fresh
 * pages cost several times more than the copy into them.
 *
 * A slot names its extent before claiming it, and the extent names the slot. Freeing checks both, so
 * recovery can repeat it wherever the owner died. */
#pragma once

#include "shm/shm.h"

/* From this size on, an extent is whole pages on any machine, and can be mapped by itself. */
#define TP_MAPPABLE_BYTES ((size_t)64 << 10)

/* An extent is reserved as far as its payload, rounded up to this. */
#define TP_RESERVE_STEP ((size_t)4096)

/* Gives slot `index` an extent of at least `least_size` with `length` bytes reserved, and names it in *ref,
 * which is one of that slot's three references. */
int tp_arena_claim(struct tp_shm *shm, uint32_t index, _Atomic uint32_t *ref, size_t length,
                   size_t least_size);

/* Reserves `length` bytes of the slot's reply extent, `ref`, which is large enough. */
int tp_arena_extend(struct tp_shm *shm, uint32_t index, uint32_t ref, size_t length);
void tp_arena_free(struct tp_shm *shm, uint32_t index, _Atomic uint32_t *ref);

/* 0 if the reference is not valid. */
size_t tp_extent_size(uint32_t ref);
uint64_t tp_extent_offset(const struct tp_shm *shm, uint32_t ref);

/* Whether the arena has grown as far as that extent. */
bool tp_arena_has(struct tp_shm *shm, uint32_t ref);

/* NULL unless the reference is valid, holds `length` bytes and can be mapped. */
void *tp_arena_address(struct tp_shm *shm, uint32_t ref, size_t length);
void tp_arena_unmap(struct tp_shm *shm);

/* In the supervisor. Gives back the memory of free extents that nobody has used since the last call. Returns
 * whether any free ones are left for the next call. */
bool tp_arena_trim(struct tp_shm *shm);
