/* Stray writes that happen to leave a task with a plausible word. Its waiter still gets an outcome. */
#include "hardship/victims.h"

#include "client/pool.h"

#include <errno.h>

enum moment { QUEUED, RUNNING, ENDED, MOMENTS };
enum { OWN_CLIENT = -1, ONLY_SEAT = 0 };

static const struct forgery {
    enum tp_phase phase;
    int owner;
    uint64_t flags;
} forgeries[] = {
    {TP_PHASE_FREE, 0, 0},
    {TP_PHASE_HELD, OWN_CLIENT, 0},
    {TP_PHASE_QUEUED, OWN_CLIENT, 0},
    {TP_PHASE_HANDED, OWN_CLIENT, 0},
    {TP_PHASE_RUNNING, ONLY_SEAT, 0},
    {TP_PHASE_RUNNING, ONLY_SEAT, TP_WORD_DETACHED},
};

static _Atomic uint64_t *word_of(tp_pool *pool, tp_id id)
{
    return &pool->shm.slots[tp_id_slot(id)].word;
}

static tp_id bring_task_to(tp_pool *pool, enum moment moment)
{
    tp_id id = submit_gate(pool, "gate");
    await_gate_started("gate");
    if (moment == QUEUED) {
        tp_release(pool, id);
        return submit_text(pool, "echo", "");
    }
    if (moment == ENDED) {
        open_gate("gate");
        AWAIT(tp_word_phase(tp_load(word_of(pool, id))) == TP_PHASE_ENDED);
    }
    return id;
}

static void forge(tp_pool *pool, tp_id id, struct forgery forgery)
{
    uint32_t owner = forgery.owner == OWN_CLIENT ? pool->shm.client : (uint32_t)forgery.owner;
    tp_store(word_of(pool, id), tp_word(forgery.phase, owner, 0, forgery.flags));
}

static void expect_next(tp_pool *pool, tp_id id)
{
    tp_id yielded;
    ck_assert_int_eq(tp_next(pool, PATIENCE_MS, &yielded, NULL), 0);
    ck_assert_uint_eq(yielded, id);
}

START_TEST(a_task_ends_whatever_its_word_is_made_to_say)
{
    tp_pool *pool = start_pool("-j 1 --grace 50ms");
    tp_id id = bring_task_to(pool, (enum moment)(_i / 2 % MOMENTS));
    forge(pool, id, forgeries[_i / 2 / MOMENTS]);
    open_gate("gate");
    if (_i % 2)
        expect_next(pool, id);
    else
        await_result(pool, id);
    tp_close(pool);
}
END_TEST

START_TEST(a_task_ends_that_seems_to_run_in_an_empty_seat)
{
    tp_pool *pool = start_pool("-j 1 --core-timeout --keep-alive 1ms");
    tp_id id = bring_task_to(pool, ENDED);
    AWAIT(shell("grep -q 'worker .* left' default/log") == 0);
    /* The supervisor answers only when it has done with the exit. */
    ck_assert_uint_eq(stats_of(pool).workers, 0);
    forge(pool, id, (struct forgery){TP_PHASE_RUNNING, ONLY_SEAT, 0});
    ck_assert_int_eq(await_result(pool, id).outcome, TP_LOST);
    tp_close(pool);
}
END_TEST

START_TEST(nobody_waits_on_for_a_task_whose_slot_was_claimed_again)
{
    tp_pool *pool = start_pool("-j 1");
    tp_id lost = bring_task_to(pool, ENDED);
    forge(pool, lost, (struct forgery){TP_PHASE_FREE, 0, 0});
    tp_store_relaxed(&pool->shm.next_slot, tp_id_slot(lost));
    tp_id usurper = submit_text(pool, "echo", "");
    ck_assert_uint_eq(tp_id_slot(usurper), tp_id_slot(lost));
    expect_next(pool, usurper);
    ck_assert_int_eq(tp_next(pool, PATIENCE_MS, &lost, NULL), -EPIPE);
    tp_close(pool);
}
END_TEST

/* The submitter looks for damage each second that it is blocked, and finds both slots held. */
START_TEST(a_draft_and_a_blocked_submit_are_not_taken_for_damage)
{
    tp_pool *pool = start_pool("-j 1 --queue 0 --grace 50ms");
    tp_task_options limited = {.size = sizeof limited, .timeout_ms = 8 * TP_SLICE_MS};
    tp_id draft;
    void *input;
    ck_assert_int_eq(tp_input_buffer(pool, 1, &input, &draft), 0);
    ck_assert_int_eq(tp_submit(pool, "gate", "never", sizeof "never" - 1, &limited, NULL), 0);
    expect_service(pool);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, a_task_ends_whatever_its_word_is_made_to_say, 0,
                        2 * MOMENTS * COUNT(forgeries));
    tcase_add_test(tests, a_task_ends_that_seems_to_run_in_an_empty_seat);
    tcase_add_test(tests, nobody_waits_on_for_a_task_whose_slot_was_claimed_again);
    tcase_add_test(tests, a_draft_and_a_blocked_submit_are_not_taken_for_damage);
}

int main(void)
{
    return run_suite("forged words", add);
}
