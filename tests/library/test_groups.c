/* Several tasks in one call: batch submit, wait-all and first-ok. */
#include "library/fixtures.h"

static const tp_input words[] = {
    {"one", 3}, {NULL, 0}, {"three, which is too long for a slot", 35}, {"four", 4}};

START_TEST(a_batch_gives_an_id_for_each_input_in_order)
{
    tp_id ids[COUNT(words)];
    size_t submitted;
    tp_pool *pool = start_pool("-j 2");
    EXPECT(tp_submit_batch(pool, "echo", words, COUNT(words), NULL, ids, &submitted), 0);
    ck_assert_uint_eq(submitted, COUNT(words));
    for (size_t i = 0; i < COUNT(words); i++) {
        EXPECT_REPLY(pool, ids[i], words[i].len ? (const char *)words[i].data : "");
        tp_release(pool, ids[i]);
    }
    EXPECT(tp_submit_batch(pool, "echo", words, COUNT(words), NULL, NULL, NULL), 0);
    AWAIT(stats_of(pool).completed == 2 * COUNT(words) && stats_of(pool).slots_used == 0);
    tp_close(pool);
}
END_TEST

START_TEST(a_batch_stops_at_its_first_error)
{
    const tp_input one_too_large[] = {{"fits", 4}, {"", TP_MAX_PAYLOAD + 1}, {"unreached", 9}};
    tp_id ids[COUNT(words)];
    size_t submitted = SIZE_MAX;
    tp_pool *pool = start_pool("-j 1 --queue 3");
    occupy_worker(pool, "gate");
    EXPECT(tp_submit_batch(pool, "absent", words, 1, NULL, ids, &submitted), -ENOENT);
    ck_assert_uint_eq(submitted, 0);
    EXPECT(tp_submit_batch(pool, "echo", NULL, 1, NULL, ids, &submitted), -EINVAL);
    EXPECT(tp_submit_batch(pool, "echo", NULL, 0, NULL, ids, &submitted), 0);
    EXPECT(tp_submit_batch(pool, "echo", one_too_large, 3, NULL, ids, &submitted), -EMSGSIZE);
    ck_assert_uint_eq(submitted, 1);
    EXPECT(tp_submit_batch(pool, "echo", words, COUNT(words), NULL, ids, &submitted), -EAGAIN);
    ck_assert_uint_eq(submitted, 2);
    ck_assert_uint_eq(stats_of(pool).slots_used, 4);
    open_gate("gate");
    EXPECT_REPLY(pool, ids[0], "one");
    tp_close(pool);
}
END_TEST

START_TEST(a_batch_larger_than_the_queue_goes_in_with_block)
{
    enum { TASKS = 3000 };
    static tp_input inputs[TASKS];
    static tp_id ids[TASKS];
    static tp_result results[TASKS];
    tp_pool *pool = start_pool(_i ? "-j 2 --queue 0" : "-j 2 --queue 5");
    for (size_t i = 0; i < TASKS; i++)
        inputs[i] = (tp_input){&inputs[i], sizeof *inputs};
    EXPECT(tp_submit_batch(pool, "echo", inputs, TASKS, OPTIONS(.flags = TP_BLOCK), ids, NULL), 0);
    EXPECT(tp_wait_all(pool, ids, TASKS, -1, results), 0);
    for (size_t i = 0; i < TASKS; i++)
        ck_assert_mem_eq(results[i].data, &inputs[i], sizeof *inputs);
    tp_close(pool);
}
END_TEST

START_TEST(wait_all_gives_every_outcome)
{
    tp_pool *pool = start_pool("-j 2");
    tp_id ids[] = {submit_text(pool, "abort", ""), submit_text(pool, "fail", "3"),
                   submit_text(pool, "echo", "")};
    tp_result results[COUNT(ids)];
    EXPECT(tp_wait_all(pool, ids, COUNT(ids), PATIENCE_MS, results), 0);
    EXPECT(results[0].signal, SIGABRT);
    EXPECT(results[1].code, 3);
    EXPECT(results[2].outcome, TP_OK);
    EXPECT(tp_wait_all(pool, ids, COUNT(ids), 0, NULL), 0);
    EXPECT(tp_wait_all(pool, NULL, 0, -1, NULL), 0);
    tp_close(pool);
}
END_TEST

START_TEST(wait_all_cancels_what_has_not_ended_in_time)
{
    tp_pool *pool = start_pool("-j 1");
    tp_id ids[3] = {submit_text(pool, "echo", "")};
    EXPECT_OUTCOME(pool, ids[0], TP_OK);
    ids[1] = start_alone(pool, "hang");
    ids[2] = submit_text(pool, "echo", "");
    EXPECT(tp_wait_all(pool, ids, COUNT(ids), 20, NULL), -ETIMEDOUT);
    EXPECT_OUTCOME(pool, ids[0], TP_OK);
    EXPECT_OUTCOME(pool, ids[1], TP_CANCELLED);
    EXPECT_OUTCOME(pool, ids[2], TP_CANCELLED);
    ck_assert_uint_eq(stats_of(pool).completed, 2);
    tp_close(pool);
}
END_TEST

START_TEST(first_ok_passes_over_failures_and_cancels_the_rest)
{
    size_t which;
    tp_result result;
    tp_pool *pool = start_pool("-j 2");
    tp_id ids[] = {submit_text(pool, "hang", ""),  submit_text(pool, "fail", "1"),
                   submit_text(pool, "abort", ""), submit_text(pool, "echo", "won"),
                   submit_text(pool, "hang", ""),  submit_text(pool, "hang", "")};
    EXPECT(tp_wait_first_ok(pool, ids, COUNT(ids), -1, &which, &result), 0);
    ck_assert_uint_eq(which, 3);
    ck_assert_mem_eq(result.data, "won", 3);
    EXPECT_OUTCOME(pool, ids[0], TP_CANCELLED);
    EXPECT_OUTCOME(pool, ids[4], TP_CANCELLED);
    EXPECT_OUTCOME(pool, ids[5], TP_CANCELLED);
    tp_close(pool);
}
END_TEST

START_TEST(first_ok_gives_the_last_task_when_none_is_ok)
{
    size_t which;
    tp_result result;
    tp_pool *pool = start_pool("-j 2");
    tp_id ids[] = {submit_text(pool, "abort", ""), submit_text(pool, "fail", "9")};
    EXPECT(tp_wait_first_ok(pool, ids, COUNT(ids), PATIENCE_MS, &which, &result), 0);
    ck_assert_uint_eq(which, 1);
    EXPECT(result.outcome, TP_FAILED);
    EXPECT(result.code, 9);
    EXPECT(tp_wait_first_ok(pool, ids, COUNT(ids), 0, NULL, NULL), 0);
    tp_close(pool);
}
END_TEST

START_TEST(first_ok_cancels_all_when_its_time_is_up)
{
    tp_pool *pool = start_pool("-j 1");
    tp_id ids[] = {start_alone(pool, "hang"), submit_text(pool, "echo", "")};
    EXPECT(tp_wait_first_ok(pool, ids, COUNT(ids), 20, NULL, NULL), -ETIMEDOUT);
    EXPECT_OUTCOME(pool, ids[0], TP_CANCELLED);
    EXPECT_OUTCOME(pool, ids[1], TP_CANCELLED);
    tp_close(pool);
}
END_TEST

START_TEST(a_bad_id_in_a_group_is_refused_at_once_and_cancels_nothing)
{
    tp_pool *pool = start_pool("-j 1");
    tp_id ids[] = {occupy_worker(pool, "gate"), 0};
    EXPECT(tp_wait_all(pool, ids, COUNT(ids), -1, NULL), -EINVAL);
    EXPECT(tp_wait_all(pool, NULL, 1, -1, NULL), -EINVAL);
    EXPECT(tp_wait_first_ok(pool, ids, COUNT(ids), -1, NULL, NULL), -EINVAL);
    EXPECT(tp_wait_first_ok(pool, ids, 0, -1, NULL, NULL), -EINVAL);
    open_gate("gate");
    EXPECT_OUTCOME(pool, ids[0], TP_OK);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, a_batch_gives_an_id_for_each_input_in_order);
    tcase_add_test(tests, a_batch_stops_at_its_first_error);
    tcase_add_loop_test(tests, a_batch_larger_than_the_queue_goes_in_with_block, 0, 2);
    tcase_add_test(tests, wait_all_gives_every_outcome);
    tcase_add_test(tests, wait_all_cancels_what_has_not_ended_in_time);
    tcase_add_test(tests, first_ok_passes_over_failures_and_cancels_the_rest);
    tcase_add_test(tests, first_ok_gives_the_last_task_when_none_is_ok);
    tcase_add_test(tests, first_ok_cancels_all_when_its_time_is_up);
    tcase_add_test(tests, a_bad_id_in_a_group_is_refused_at_once_and_cancels_nothing);
}

int main(void)
{
    return run_suite("groups", add);
}
