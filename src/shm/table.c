/* Finding a free entry. Runs in clients and workers. */
#include "shm/table.h"

#include <errno.h>
#include <sys/param.h>

enum { NEIGHBOURS = 16, SAMPLES = 128 };

static int search(const struct tp_table *table, uint32_t count, uint32_t from, uint32_t stride,
                  uint32_t tries)
{
    for (uint32_t i = 0; i < MIN(tries, count); i++) {
        uint32_t entry = (uint32_t)((from + (uint64_t)i * stride) % count);
        if (tp_table_try(table, entry))
            return (int)entry;
    }
    return -ENOBUFS;
}

static int grow(struct tp_shm *shm, const struct tp_table *table, uint32_t count)
{
    uint32_t more = MIN(MAX(table->least_growth, count / 8), table->limit - count);
    if (more == 0)
        return -ENOBUFS;
    int rc =
        tp_shm_reserve(shm, (char *)table->entries + count * table->entry_bytes, more * table->entry_bytes);
    TP_FAULT_POINT("table.before_growth");
    if (rc == 0)
        tp_store_max(table->count, count + more);
    return rc;
}

/* The table grows as soon as a sample finds nothing free, which keeps a claim's cost flat and the table
 * within a small factor of its peak use. Only a table that cannot grow is searched in full. */
int tp_table_claim(struct tp_shm *shm, const struct tp_table *table, uint32_t hint)
{
    for (;;) {
        uint64_t reserved = tp_load(table->count);
        uint32_t count = (uint32_t)MIN(reserved, table->limit);
        int entry = search(table, count, hint, 1, NEIGHBOURS);
        if (entry < 0)
            entry = search(table, count, hint, (count / SAMPLES) | 1, 2 * SAMPLES);
        if (entry >= 0)
            return entry;
        int rc = grow(shm, table, count);
        if (rc < 0) {
            entry = search(table, count, hint, 1, count);
            return entry >= 0 ? entry : rc;
        }
        hint = count;
    }
}
