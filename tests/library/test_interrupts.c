/* Cancelling, time limits and the grace time. */
#include "library/fixtures.h"

START_TEST(a_cancelled_queued_task_frees_its_place_at_once)
{
    tp_pool *pool = start_pool("-j 1 --queue 2");
    occupy_worker(pool, "gate");
    tp_id head = submit_text(pool, "echo", "head");
    /* More than once around the ring, with the head waiting all the while. */
    for (int i = 0; i < 3000; i++) {
        tp_result result;
        tp_id id = submit_gate(pool, "never");
        EXPECT(tp_submit(pool, "echo", "", 0, NULL, NULL), -EAGAIN);
        EXPECT(tp_cancel(pool, id), 0);
        EXPECT(tp_wait(pool, id, 0, &result), 0);
        ck_assert(result.outcome == TP_CANCELLED && result.len == 0);
        EXPECT(tp_cancel(pool, id), -EALREADY);
        tp_release(pool, id);
    }
    tp_id tail = submit_text(pool, "echo", "tail");
    open_gate("gate");
    EXPECT_REPLY(pool, tail, "tail");
    EXPECT(tp_cancel(pool, head), -EALREADY);
    EXPECT_REPLY(pool, head, "head");
    ck_assert_uint_eq(stats_of(pool).completed, 3);
    tp_close(pool);
}
END_TEST

START_TEST(a_cancel_ends_a_blocking_call_and_spares_the_worker)
{
    tp_pool *pool = start_pool("-j 1 --grace 1h");
    pid_t worker = next_worker(pool);
    for (int i = 0; i < 20; i++) {
        tp_id id = start_alone(pool, "hang");
        EXPECT(tp_cancel(pool, id), 0);
        EXPECT_OUTCOME(pool, id, TP_CANCELLED);
        EXPECT_REPLY(pool, id, "EINTR");
    }
    EXPECT(next_worker(pool), worker);
    tp_close(pool);
}
END_TEST

START_TEST(an_interrupted_task_has_no_outcome_until_it_ends_and_the_first_cause_stands)
{
    tp_id id;
    char gate[PATH_MAX];
    tp_pool *pool = start_pool("-j 1 --grace 1h");
    snprintf(gate, sizeof gate, "%s/gate", getenv("TPOOL_HOME"));
    EXPECT(tp_submit(pool, "gate", gate, strlen(gate), OPTIONS(.timeout_ms = _i ? 1 : 0), &id), 0);
    await_gate_started("gate");
    EXPECT(tp_wait(pool, id, 5, NULL), -ETIMEDOUT);
    /* By its answer, the supervisor has seen to any limit that has passed. */
    ck_assert_uint_eq(stats_of(pool).active, 1);
    AWAIT(is_at_rest(supervisor_pid()));
    EXPECT(tp_cancel(pool, id), 0);
    EXPECT(tp_cancel(pool, id), 0);
    EXPECT(tp_wait(pool, id, 20, NULL), -ETIMEDOUT);
    open_gate("gate");
    EXPECT_OUTCOME(pool, id, _i ? TP_TIMEOUT : TP_CANCELLED);
    tp_close(pool);
}
END_TEST

START_TEST(a_task_that_outlasts_the_grace_time_is_killed_with_its_worker)
{
    tp_id id;
    tp_pool *pool = start_pool("-j 1 --grace 200ms");
    pid_t worker = next_worker(pool);
    uint64_t start = tp_now();
    if (_i) {
        EXPECT(tp_submit(pool, "stubborn", "", 0, OPTIONS(.timeout_ms = 1), &id), 0);
    } else {
        id = start_alone(pool, "stubborn");
        EXPECT(tp_cancel(pool, id), 0);
    }
    tp_result result = await_result(pool, id);
    ck_assert_uint_ge(ms_since(start), 200);
    EXPECT(result.outcome, _i ? TP_TIMEOUT : TP_CANCELLED);
    EXPECT(result.signal | result.code, 0);
    ck_assert(is_gone(worker));
    ck_assert_int_ne(next_worker(pool), worker);
    ck_assert_uint_eq(stats_of(pool).crashed, 0);
    tp_close(pool);
}
END_TEST

START_TEST(a_limit_counts_from_the_start_and_not_from_the_submit)
{
    tp_id id;
    tp_pool *pool = start_pool("-j 1");
    occupy_worker(pool, "gate");
    EXPECT(tp_submit(pool, "hang", "", 0, OPTIONS(.timeout_ms = 100), &id), 0);
    EXPECT(tp_wait(pool, id, 200, NULL), -ETIMEDOUT);
    uint64_t start = tp_now();
    open_gate("gate");
    EXPECT_OUTCOME(pool, id, TP_TIMEOUT);
    ck_assert_uint_ge(ms_since(start), 100);
    EXPECT_REPLY(pool, id, "EINTR");
    tp_close(pool);
}
END_TEST

/* A short limit is exact. A long one may count from the kernel's tick, which a busy host can hold up. */
START_TEST(a_limit_is_its_own_after_a_run_of_tasks_with_others)
{
    const uint32_t limit_ms = _i ? 200 : 3, least_ms = _i ? 100 : 3;
    tp_pool *pool = start_pool("-j 1");
    for (int round = 0; round < (_i ? 2 : 20); round++) {
        tp_id id;
        for (uint64_t until = tp_deadline(round % 5 + _i * 150); tp_now() <= until; tp_release(pool, id)) {
            EXPECT(tp_submit(pool, "echo", "", 0, OPTIONS(.timeout_ms = UINT32_MAX), &id), 0);
            EXPECT_OUTCOME(pool, id, TP_OK);
        }
        uint64_t start = tp_now();
        EXPECT(tp_submit(pool, "hang", "", 0, OPTIONS(.timeout_ms = limit_ms), &id), 0);
        EXPECT_OUTCOME(pool, id, TP_TIMEOUT);
        ck_assert_uint_ge(ms_since(start), least_ms);
    }
    tp_close(pool);
}
END_TEST

START_TEST(a_short_limit_is_kept_beside_a_long_one)
{
    tp_id patient, hasty;
    tp_pool *pool = start_pool("-j 2");
    EXPECT(tp_submit(pool, "hang", "", 0, OPTIONS(.timeout_ms = UINT32_MAX), &patient), 0);
    AWAIT(stats_of(pool).active == 1);
    for (int i = 0; i < 5; i++) {
        EXPECT(tp_submit(pool, "hang", "", 0, OPTIONS(.timeout_ms = 5), &hasty), 0);
        EXPECT_OUTCOME(pool, hasty, TP_TIMEOUT);
    }
    EXPECT(tp_wait(pool, patient, 0, NULL), -ETIMEDOUT);
    tp_close(pool);
}
END_TEST

START_TEST(the_limit_of_a_finished_task_does_not_pass_to_the_next)
{
    tp_pool *pool = start_pool("-j 1");
    EXPECT(tp_submit(pool, "echo", "", 0, OPTIONS(.timeout_ms = 20), NULL), 0);
    EXPECT(tp_wait(pool, submit_text(pool, "hang", ""), 200, NULL), -ETIMEDOUT);
    tp_close(pool);
}
END_TEST

START_TEST(hung_tasks_that_fill_the_pool_time_out_though_nobody_waits)
{
    tp_pool *pool = start_pool("-j 2 --grace 0");
    for (int i = 0; i < 6; i++)
        EXPECT(tp_submit(pool, i % 2 ? "hang" : "stubborn", "", 0, OPTIONS(.timeout_ms = 10), NULL), 0);
    occupy_worker(pool, "last");
    AWAIT(stats_of(pool).completed == 6);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, a_cancelled_queued_task_frees_its_place_at_once);
    tcase_add_test(tests, a_cancel_ends_a_blocking_call_and_spares_the_worker);
    tcase_add_loop_test(tests, an_interrupted_task_has_no_outcome_until_it_ends_and_the_first_cause_stands, 0,
                        2);
    tcase_add_loop_test(tests, a_task_that_outlasts_the_grace_time_is_killed_with_its_worker, 0, 2);
    tcase_add_test(tests, a_limit_counts_from_the_start_and_not_from_the_submit);
    tcase_add_loop_test(tests, a_limit_is_its_own_after_a_run_of_tasks_with_others, 0, 2);
    tcase_add_test(tests, a_short_limit_is_kept_beside_a_long_one);
    tcase_add_test(tests, the_limit_of_a_finished_task_does_not_pass_to_the_next);
    tcase_add_test(tests, hung_tasks_that_fill_the_pool_time_out_though_nobody_waits);
}

int main(void)
{
    return run_suite("interrupts", add);
}
