/* The queue: a ring of cells, each naming a slot. docs/architecture.md explains it, and tests/model checks
 * it.
 *
 * A push is one CAS on a cell and a take is one CAS on the task's word, so there is no moment at which a
 * process holds a place that others wait behind. Cells are never cleared: a cell is live only while its task
 * is QUEUED with a ticket that belongs to it.
 *
 * A cancelled task frees its place at once, so the tail can lap a task that is still waiting. That task's
 * cell is then carried into the new lap, where it keeps its old ticket and so its turn.
 *
 * Positions are 64 bits and never wrap. Their short forms in cells and tickets do, and are compared modulo.
 */
#pragma once

#include "shared/shm.h"

enum tp_ring_status {
    TP_RING_OK,
    TP_RING_EMPTY,
    TP_RING_FULL,
    TP_RING_CLOSED, /* to a push: no more tasks; at the front: none is left either */
    TP_RING_DAMAGED,
};

/* A cell: lap:42 | kind:2 | index:20 */
enum tp_cell_kind { TP_CELL_TASK, TP_CELL_CARRY, TP_CELL_CLOSED };
#define TP_CELL_LAP_SHIFT (TP_INDEX_BITS + 2)

struct tp_front {
    uint64_t position, word;
    uint32_t index;
};

void tp_ring_init(struct tp_shm *shm);

/* Queues a slot that the caller holds. `held` is its word, and is its word again unless this succeeds. */
enum tp_ring_status tp_ring_push(struct tp_shm *shm, uint32_t index, uint64_t held);

/* In the supervisor. Every push either lands before the closing cell or fails, however long it was stopped.
 */
enum tp_ring_status tp_ring_close(struct tp_shm *shm);

/* Finds the oldest queued task. To take it, CAS the very word that this returns. */
enum tp_ring_status tp_ring_front(struct tp_shm *shm, struct tp_front *front);

/* Whether a push would succeed. */
bool tp_ring_has_room(struct tp_shm *shm);

/* Whether a slot with this QUEUED word is in its cell, and so was accepted. Meaningful only if the slot
 * still has that word afterwards. */
bool tp_ring_holds(struct tp_shm *shm, uint32_t index, uint64_t word);

/* The full position of a QUEUED word's ticket. */
uint64_t tp_ring_position(struct tp_shm *shm, uint64_t word);

/* Call it once the front task has left the queue. */
static inline void tp_ring_advance(struct tp_shm *shm, const struct tp_front *front)
{
    tp_jot(&shm->head, front->position + 1);
    tp_publish(&shm->header->head, front->position + 1);
}
