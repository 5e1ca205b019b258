/* Mailboxes against a plain table, across the wrap-around of hand-off tickets. */
#include "properties/seeded.h"

#include "shm/doorbell.h"
#include "shm/mailbox.h"

enum { SEATS = 70, STEPS = 20000, NO_TASK = -1 };

static const uint64_t first_tickets[] = {0, (UINT64_C(1) << 41) - 1000, UINT64_MAX - 1000};

static struct tp_shm shm;
static struct {
    bool is_open, is_stopped;
    int task;
    uint64_t word;
} seats[SEATS];
static bool is_sealed;

static int first_open_seat(void)
{
    for (int seat = 0; seat < SEATS && !is_sealed; seat++)
        if (seats[seat].is_open && !seats[seat].is_stopped)
            return seat;
    return -1;
}

static void offer(void)
{
    uint32_t index = 0;
    while (tp_load(&shm.slots[index].word))
        index++;
    uint64_t held = tp_word(TP_PHASE_HELD, 1 + below(TP_MAX_HANDLES), 0, one_in(2) ? TP_WORD_DETACHED : 0);
    int seat = first_open_seat();
    REQUIRE(tp_mailbox_any_open(&shm) == (seat >= 0));
    REQUIRE(tp_mailbox_offer(&shm, index, held) == (seat >= 0));
    uint64_t word = tp_load(&shm.slots[index].word);
    if (seat < 0) {
        REQUIRE(word == held);
        tp_store(&shm.slots[index].word, 0);
        return;
    }
    REQUIRE(tp_word_is(word, TP_PHASE_HANDED, tp_word_owner(held)));
    REQUIRE((word & TP_WORD_FLAGS) == (held & TP_WORD_FLAGS) && tp_mailbox_holds(&shm, word));
    seats[seat].is_open = false;
    seats[seat].task = (int)index;
    seats[seat].word = word;
}

/* The hand-off stays behind, and must not name the slot's next task. */
static void end_task(uint32_t seat)
{
    tp_store(&shm.slots[seats[seat].task].word, 0);
    REQUIRE(!tp_mailbox_holds(&shm, seats[seat].word));
    seats[seat].task = NO_TASK;
    seats[seat].word = 0;
}

static void step(uint32_t seat)
{
    struct tp_seat *shared = &shm.header->seats[seat];
    REQUIRE(tp_handoff_task(&shm, tp_load(&shared->mailbox)) == seats[seat].word);
    if (one_in(3)) {
        offer();
    } else if (one_in(10)) {
        seats[seat].is_stopped = one_in(4);
        tp_mark_seat(shm.header->stopped, seat, seats[seat].is_stopped);
    } else if (seats[seat].task != NO_TASK && one_in(2)) {
        end_task(seat);
    } else {
        bool opens = !one_in(4), is_empty = seats[seat].task == NO_TASK;
        REQUIRE(tp_mailbox_set(&shm, shared, opens ? TP_MAILBOX_OPEN : TP_MAILBOX_SHUT) == is_empty);
        seats[seat].is_open = opens && is_empty;
    }
}

START_TEST(a_task_goes_to_the_lowest_open_seat_and_stays_until_it_ends)
{
    seed_choices(_i);
    ck_assert_int_eq(tp_shm_create(&shm, 0, false), 0);
    tp_store(&shm.header->handoffs, first_tickets[_i]);
    tp_store(&shm.header->published.seat_span, SEATS);
    for (uint32_t seat = 0; seat < SEATS; seat++) {
        seats[seat].task = NO_TASK;
        tp_doorbell_init(&shm.header->seats[seat].doorbell);
        tp_mark_seat(shm.header->idle, seat, true);
    }
    for (int i = 0; i < STEPS; i++)
        step(below(SEATS));
    ck_assert_uint_gt(tp_load(&shm.header->handoffs) - first_tickets[_i], 2000);

    for (uint32_t seat = 0; seat < SEATS; seat++)
        atomic_fetch_or(&shm.header->seats[seat].mailbox, TP_MAILBOX_SEALED);
    is_sealed = true;
    for (int i = 0; i < STEPS / 10; i++)
        step(below(SEATS));
    tp_shm_detach(&shm);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_task_goes_to_the_lowest_open_seat_and_stays_until_it_ends, 0,
                        COUNT_OF(first_tickets));
}

int main(void)
{
    return run_suite("mailboxes", add_tests);
}
