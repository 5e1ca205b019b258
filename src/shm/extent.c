/* Mapping the arena, block by block as it is needed. Runs in every process. */
#include "shm/extent.h"

char *tp_arena_map_block(struct tp_shm *shm, uint32_t size_class, uint32_t block)
{
    size_t bytes = tp_block_size(size_class, block);
    uint64_t offset = tp_extent_offset(shm, tp_extent_ref(size_class, 0)) + (block ? bytes : 0);
    char *mine = tp_map_guarded(shm, shm->fds[TP_FD_ARENA], offset, bytes), *another_threads = NULL;
    if (!mine || tp_cas(&shm->blocks[size_class][block], &another_threads, mine))
        return mine;
    tp_unmap_guarded(shm, mine, bytes);
    return another_threads;
}

void tp_arena_unmap(struct tp_shm *shm)
{
    for (uint32_t size_class = 0; size_class < TP_SIZE_CLASSES; size_class++)
        for (uint32_t block = 0; block < TP_ARENA_BLOCKS; block++)
            tp_unmap_guarded(shm, tp_load(&shm->blocks[size_class][block]), tp_block_size(size_class, block));
}
