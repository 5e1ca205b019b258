/* Short payloads, which travel in their slot or its annex and so need no extent. */
#pragma once

#include "shm/regions.h"

#include <string.h>

/* Copies the first and the last of that type, which must be all the bytes. */
#define TP_COPY_ENDS(type, to, from, length)                                       \
    do {                                                                           \
        type first, last;                                                          \
        memcpy(&first, from, sizeof first);                                        \
        memcpy(&last, (const char *)(from) + (length) - sizeof last, sizeof last); \
        memcpy(to, &first, sizeof first);                                          \
        memcpy((char *)(to) + (length) - sizeof last, &last, sizeof last);         \
    } while (0)

typedef unsigned char tp_16_bytes __attribute__((vector_size(16)));

/* memmove, without the call for a payload of a few words. */
TP_HOT void tp_copy(void *to, const void *from, size_t length)
{
    if (tp_likely(length >= 8 && length <= 16))
        TP_COPY_ENDS(uint64_t, to, from, length);
    else if (length > 16 && length <= 32)
        TP_COPY_ENDS(tp_16_bytes, to, from, length);
    else if (length)
        memmove(to, from, length);
}

/* Whether a payload can go to tp_short_payload. */
TP_HOT bool tp_fits_slot(const struct tp_shm *shm, uint32_t index, size_t length)
{
    return tp_likely(length <= TP_INLINE_BYTES) ||
           (length <= TP_ANNEX_BYTES && tp_regions_have(&shm->header->annexed, index));
}

/* For a payload that does not fit: makes it fit, if all that it lacks is memory for the annexes of its
 * region. */
bool tp_reserve_annex(struct tp_shm *shm, uint32_t index, size_t length);

TP_HOT unsigned char *tp_short_payload(const struct tp_shm *shm, uint32_t index, size_t length)
{
    return tp_likely(length <= TP_INLINE_BYTES) ? shm->slots[index].bytes
                                                : shm->segment->annexes[index].bytes;
}

/* For a reader of an annex: the tasks that follow mostly have the next slots, and payloads of a like length.
 */
TP_HOT void tp_annex_look_ahead(const struct tp_shm *shm, uint32_t index, uint32_t places)
{
    tp_prefetch_to_write(&shm->segment->annexes[(index + places) % TP_SLOTS]);
}
