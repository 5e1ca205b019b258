/* Memory for annexes. Runs in clients and workers. */
#include "shm/payload.h"

bool tp_reserve_annex(struct tp_shm *shm, uint32_t index, size_t length)
{
    struct tp_annex *first = &shm->segment->annexes[index - index % TP_REGION_SLOTS];
    if (length > TP_ANNEX_BYTES || tp_shm_reserve(shm, first, TP_REGION_SLOTS * sizeof *first) < 0)
        return false;
    tp_regions_add(&shm->header->annexed, index);
    return true;
}
