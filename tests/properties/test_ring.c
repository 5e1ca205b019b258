/* The ring against a plain array, through several processes' views of it, and across each wrap-around. */
#include "properties/seeded.h"

#include "shm/ring.h"
#include "shm/slot.h"

#include <string.h>

enum { VIEWS = 3, MOST_QUEUED = 513, SLOTS = MOST_QUEUED + 1, LAPS = 12 };

static const uint32_t capacities[] = {1, 2, 7, 512, MOST_QUEUED};

/* The lap wraps at the last two, in a ring of 1,024 and of 2,048 cells. */
static const int wrap_bits[] = {0, TP_TICKET_BITS - 1, TP_TICKET_BITS, 64 - TP_CELL_LAP_SHIFT + 10,
                                64 - TP_CELL_LAP_SHIFT + 11};

static struct tp_shm views[VIEWS], *const shm = views;
static uint32_t queue[MOST_QUEUED], length;
static uint64_t first_position;
static bool is_closed;

static void create_ring(uint32_t capacity, int wrap_bit)
{
    ck_assert_int_eq(tp_shm_create(shm, capacity, false), 0);
    for (int i = 1; i < VIEWS; i++)
        views[i] = *shm;
    length = 0;
    is_closed = false;

    uint64_t cells = shm->ring_mask + 1;
    first_position = wrap_bit ? (UINT64_C(1) << wrap_bit) - cells - below(3 * (uint32_t)cells) : cells;
    if (!wrap_bit)
        return;
    for (uint64_t at = first_position - cells; at < first_position; at++)
        tp_store(&shm->ring[at & shm->ring_mask], tp_cell(shm, at, TP_CELL_TASK, 0));
    tp_store(&shm->header->head, first_position);
    tp_store(&shm->header->tail, first_position);
}

static uint64_t word_of(uint32_t index)
{
    return tp_load(&shm->slots[index].word);
}

static void remove_at(uint32_t place)
{
    tp_store(&shm->slots[queue[place]].word, 0);
    memmove(queue + place, queue + place + 1, (--length - place) * sizeof *queue);
}

static void push(struct tp_shm *view)
{
    /* The lowest free slot, so that old cells often name one that is in use again. */
    uint32_t index = 0;
    while (word_of(index))
        index++;
    uint64_t held = tp_word(TP_PHASE_HELD, 1 + below(TP_MAX_HANDLES), 0, 0);
    enum tp_ring_status expected = is_closed                 ? TP_RING_CLOSED
                                   : length == shm->capacity ? TP_RING_FULL
                                                             : TP_RING_OK;
    if (one_in(16))
        REQUIRE(tp_ring_has_room(view) == (expected == TP_RING_OK));
    REQUIRE(one_in(2) ? tp_ring_push(view, index, held) == expected
                      : tp_ring_push_all(view, &index, 1, held) == (expected == TP_RING_OK));
    if (expected == TP_RING_OK) {
        REQUIRE(tp_word_is(word_of(index), TP_PHASE_QUEUED, tp_word_owner(held)));
        queue[length++] = index;
    } else {
        REQUIRE(word_of(index) == held);
        tp_store(&shm->slots[index].word, 0);
    }
}

static void take(struct tp_shm *view)
{
    struct tp_front front;
    bool is_next = one_in(2) && tp_ring_front_is_next(view, &front);
    REQUIRE((is_next ? TP_RING_OK : tp_ring_front(view, &front)) == (length      ? TP_RING_OK
                                                                     : is_closed ? TP_RING_CLOSED
                                                                                 : TP_RING_EMPTY));
    if (!length)
        return;
    REQUIRE(front.index == queue[0] && front.word == word_of(queue[0]));
    REQUIRE(front.position == tp_ring_position(view, front.word));
    remove_at(0);
    /* A taker may be killed short of it, and recovery then does only this. */
    if (one_in(8))
        tp_ring_note_hole(view, front.position);
    else
        tp_ring_advance(view, &front);
}

static void cancel(struct tp_shm *view, uint32_t place)
{
    uint32_t index = queue[place];
    uint64_t word = word_of(index);
    REQUIRE(tp_ring_holds(view, index, word));
    REQUIRE(!tp_ring_holds(view, SLOTS, word));
    REQUIRE(tp_slot_withdraw(view, index, word, TP_CANCELLED));
    REQUIRE(!tp_slot_withdraw(view, index, word, TP_CANCELLED));
    remove_at(place);
}

/* A new process has no hints, and one that was stopped publishes old ones. */
static void spoil_hints(struct tp_shm *view)
{
    _Atomic uint64_t *shared = one_in(2) ? &shm->header->head : &shm->header->tail;
    tp_store(&view->head, 0);
    tp_store(&view->tail, 0);
    tp_store(shared, first_position + below((uint32_t)(tp_load(shared) - first_position) + 1));
}

static bool has_carried_cell(void)
{
    for (uint64_t at = 0; at <= shm->ring_mask; at++)
        if ((tp_load(&shm->ring[at]) >> TP_INDEX_BITS & 3) == TP_CELL_CARRY)
            return true;
    return false;
}

/* With `kept` above 0 the workers are busy, and that many tasks wait while the tail goes past them. */
static void run_until(uint64_t position, uint32_t kept)
{
    uint32_t push_odds = 2 + below(3);
    while (tp_load(&shm->header->tail) < position) {
        struct tp_shm *view = &views[below(VIEWS)];
        if (one_in(500))
            spoil_hints(view);
        else if (!one_in(push_odds))
            push(view);
        else if (length > kept && (kept || one_in(4)))
            cancel(view, kept + below(length - kept));
        else if (!kept)
            take(view);
    }
}

START_TEST(it_acts_as_a_bounded_queue)
{
    seed_choices(_i);
    create_ring(capacities[_i % COUNT_OF(capacities)], wrap_bits[_i / COUNT_OF(capacities)]);
    uint64_t cells = shm->ring_mask + 1;
    bool has_carried = false;
    for (uint64_t lap = 3; lap <= LAPS; lap += 3) {
        bool is_busy = (lap / 3 + (uint64_t)_i) % 2 && shm->capacity > 1;
        run_until(first_position + lap * cells, is_busy ? 1 + below(shm->capacity - 1) : 0);
        has_carried |= has_carried_cell();
    }
    ck_assert(has_carried || shm->capacity == 1);

    ck_assert_int_eq(tp_ring_close(&views[below(VIEWS)]), TP_RING_CLOSED);
    is_closed = true;
    for (uint32_t left = length + VIEWS; left > 0; left--) {
        spoil_hints(&views[below(VIEWS)]);
        push(&views[below(VIEWS)]);
        take(&views[left % VIEWS]);
    }
    tp_shm_detach(shm);
}
END_TEST

START_TEST(closing_carries_a_task_that_is_in_the_way)
{
    seed_choices(_i);
    create_ring(2, wrap_bits[_i]);
    push(shm);
    while (tp_load(&shm->header->tail) < first_position + shm->ring_mask) {
        push(shm);
        cancel(shm, 1);
    }
    push(shm);
    ck_assert(!has_carried_cell());
    ck_assert_int_eq(tp_ring_close(&views[1]), TP_RING_CLOSED);
    is_closed = true;
    ck_assert(has_carried_cell());
    for (int i = 0; i < 3; i++)
        take(&views[2]);
    tp_shm_detach(shm);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, it_acts_as_a_bounded_queue, 0, COUNT_OF(capacities) * COUNT_OF(wrap_bits));
    tcase_add_loop_test(tests, closing_carries_a_task_that_is_in_the_way, 0, COUNT_OF(wrap_bits));
}

int main(void)
{
    return run_suite("ring", add_tests);
}
