/* A shared table whose entries begin with a word that is 0 when they are free: the slots, and the extents of
 * each size. There is no free list for a death to break. Taking an entry and signing it are one CAS. */
#pragma once

#include "shm/shm.h"

struct tp_table {
    void *entries;
    size_t entry_bytes;
    _Atomic uint64_t *count; /* how many are reserved */
    uint32_t limit;
    uint32_t least_growth;

    uint64_t signature;
    /* If set, intent_base plus the entry's number goes here before each CAS, for recovery to follow. */
    _Atomic uint32_t *intent;
    uint32_t intent_base;
    struct tp_regions *regions; /* if set, the entry's region goes here before each CAS, likewise */
};

bool tp_table_try(const struct tp_table *table, uint32_t entry);

/* Claims a free entry, near `hint` if it can. Returns its number, -ENOSPC, or -ENOBUFS at the limit. */
int tp_table_claim(struct tp_shm *shm, const struct tp_table *table, uint32_t hint);
