/* The queue. Clients push, workers take from the front, and the supervisor closes and drains it. */
#include "shm/ring.h"

/* Only a stray write makes a loop take this many steps. A survey counts as STEP_LIMIT / 1024 of them. */
#define STEP_LIMIT (INT64_C(1) << 26)
#define NOT_LIVE UINT64_MAX

static enum tp_cell_kind cell_kind(uint64_t cell)
{
    return (enum tp_cell_kind)((cell >> TP_INDEX_BITS) & 3);
}

/* The full position of a cell read at `near`: the closest one with the same ring index and the cell's lap. */
static uint64_t cell_position(const struct tp_shm *shm, uint64_t cell, uint64_t near)
{
    int64_t laps = (int64_t)(cell - tp_cell(shm, near, 0, 0)) >> TP_CELL_LAP_SHIFT;
    return near + ((uint64_t)laps << shm->ring_shift);
}

static uint64_t ticket_position(uint64_t word, uint64_t near)
{
    const int spare_bits = 64 - TP_TICKET_BITS;
    return near + (uint64_t)((int64_t)((tp_word_ticket(word) - near) << spare_bits) >> spare_bits);
}

/* The position at which the task in this cell has its turn, or NOT_LIVE. */
static inline uint64_t turn_of(const struct tp_shm *shm, uint64_t cell, uint64_t position, uint64_t word)
{
    if (tp_word_phase(word) != TP_PHASE_QUEUED)
        return NOT_LIVE;
    uint64_t turn = ticket_position(word, position);
    if (tp_likely(cell_kind(cell) == TP_CELL_TASK))
        return turn == position ? turn : NOT_LIVE;
    bool carried =
        cell_kind(cell) == TP_CELL_CARRY && turn < position && ((position - turn) & shm->ring_mask) == 0;
    return carried ? turn : NOT_LIVE;
}

static uint64_t live_turn(const struct tp_shm *shm, uint64_t cell, uint64_t position)
{
    return turn_of(shm, cell, position, tp_load(&shm->slots[cell & TP_INDEX_MASK].word));
}

struct survey {
    uint64_t count, lowest;
};

/* Counts the live tasks in [from, limit). All positions below `limit` are filled, so tasks can only leave
 * meanwhile: the count was true or too low when the scan began, and is true or too high when it ends. */
static struct survey survey(const struct tp_shm *shm, uint64_t from, uint64_t limit)
{
    struct survey found = {0, limit};
    uint64_t span = MIN(limit - from, shm->ring_mask + 1);
    for (uint64_t at = limit - span; at != limit; at++) {
        uint64_t cell = tp_load(&shm->ring[at & shm->ring_mask]);
        uint64_t turn = live_turn(shm, cell, cell_position(shm, cell, at));
        if (turn < limit) {
            found.count++;
            found.lowest = MIN(found.lowest, turn);
        }
    }
    return found;
}

void tp_ring_init(struct tp_shm *shm)
{
    /* Blank cells are lap 0, so the first position is that of lap 1. */
    tp_store(&shm->header->head, shm->ring_mask + 1);
    tp_store(&shm->header->tail, shm->ring_mask + 1);
}

enum tp_ring_status tp_ring_find_front(struct tp_shm *shm, struct tp_front *front)
{
    uint64_t head = tp_load_relaxed(&shm->head);
    if (tp_unlikely(head == 0))
        head = tp_load(&shm->header->head);
    for (int64_t steps = 0; steps < STEP_LIMIT; steps++) {
        tp_store_relaxed(&shm->head, head);
        uint64_t cell = tp_load(&shm->ring[head & shm->ring_mask]);
        uint64_t position = cell_position(shm, cell, head);
        if (position < head)
            return TP_RING_EMPTY;
        if (tp_unlikely(position == head && cell_kind(cell) == TP_CELL_CLOSED))
            return TP_RING_CLOSED;

        uint32_t index = cell & TP_INDEX_MASK;
        uint64_t word = tp_load(&shm->slots[index].word);
        if (tp_likely(turn_of(shm, cell, position, word) == head)) {
            *front = (struct tp_front){head, word, index};
            return TP_RING_OK;
        }

        uint64_t hint = tp_load(&shm->header->head);
        if (hint > head) {
            head = hint;
        } else if (position > head) {
            head = survey(shm, head, position).lowest;
            steps += STEP_LIMIT / 1024;
        } else {
            head++;
        }
    }
    return TP_RING_DAMAGED;
}

/* The best lower bound for the front that can be had, given that `tail` looks too far ahead of it. */
static uint64_t refresh_head(struct tp_shm *shm, uint64_t tail)
{
    uint64_t hint = tp_load(&shm->header->head), mine = tp_load_relaxed(&shm->head);
    uint64_t head = MAX(hint, mine);
    tp_store_relaxed(&shm->head, head);
    if (head > tail || tail - head < shm->capacity)
        return head;
    struct tp_front front;
    return tp_ring_front(shm, &front) == TP_RING_OK ? front.position : tail;
}

/* Finds the first unfilled position from *tail on, and leaves in *cell what a push there has to replace. */
static inline enum tp_ring_status find_place(struct tp_shm *shm, uint64_t *tail, uint64_t *cell,
                                             bool even_if_full)
{
    for (int64_t steps = 0; steps < STEP_LIMIT; steps++) {
        uint64_t at = *tail;
        *cell = tp_load(&shm->ring[at & shm->ring_mask]);
        uint64_t position = cell_position(shm, *cell, at);
        if (position >= at) {
            if (cell_kind(*cell) == TP_CELL_CLOSED)
                return TP_RING_CLOSED;
            *tail = position + 1;
            continue;
        }
        if (tp_likely(at - tp_load_relaxed(&shm->head) < shm->capacity))
            return TP_RING_OK;

        uint64_t head = refresh_head(shm, at);
        if (head > at) {
            *tail = head;
            continue;
        }
        if (at - head < shm->capacity)
            return TP_RING_OK;
        /* Without a hole since the head, every position between is a live task. */
        if (!even_if_full &&
            (tp_load(&shm->header->hole) < head || survey(shm, head, at).count >= shm->capacity))
            return TP_RING_FULL;
        if (live_turn(shm, *cell, position) == NOT_LIVE)
            return TP_RING_OK;

        tp_store_max(&shm->header->hole, at);
        TP_FAULT_POINT("push.before_carry");
        tp_cas(&shm->ring[at & shm->ring_mask], cell, tp_cell(shm, at, TP_CELL_CARRY, *cell & TP_INDEX_MASK));
        TP_FAULT_POINT("push.carried");
    }
    return TP_RING_DAMAGED;
}

enum tp_ring_status tp_ring_push_anywhere(struct tp_shm *shm, uint32_t index, uint64_t held)
{
    uint64_t tail = tp_ring_tail(shm), cell;
    enum tp_ring_status status;
    while ((status = find_place(shm, &tail, &cell, false)) == TP_RING_OK)
        if (tp_ring_push_at(shm, tail, cell, index, held))
            return TP_RING_OK;
    tp_store_release(&shm->slots[index].word, held);
    return status;
}

enum tp_ring_status tp_ring_close(struct tp_shm *shm)
{
    uint64_t tail = tp_ring_tail(shm), cell;
    enum tp_ring_status status;
    while ((status = find_place(shm, &tail, &cell, true)) == TP_RING_OK)
        tp_cas(&shm->ring[tail & shm->ring_mask], &cell, tp_cell(shm, tail, TP_CELL_CLOSED, 0));
    return status;
}

bool tp_ring_has_room(struct tp_shm *shm)
{
    uint64_t tail = tp_ring_tail(shm), cell;
    return find_place(shm, &tail, &cell, false) == TP_RING_OK;
}

uint64_t tp_ring_position(const struct tp_shm *shm, uint64_t word)
{
    return ticket_position(word, tp_ring_tail(shm));
}

bool tp_ring_holds(const struct tp_shm *shm, uint32_t index, uint64_t word)
{
    uint64_t turn = tp_ring_position(shm, word);
    uint64_t cell = tp_load(&shm->ring[turn & shm->ring_mask]);
    return (cell & TP_INDEX_MASK) == index &&
           turn_of(shm, cell, cell_position(shm, cell, turn), word) == turn;
}
