/* Shutdown, shutdown-now and waiting for termination. */
#include "library/fixtures.h"

static int await_termination(struct blocked_call *call)
{
    return tp_await_termination(call->pool, -1);
}

START_TEST(shutdown_runs_the_queue_and_disturbs_no_task)
{
    tp_pool *pool = start_pool("-j 1 --grace 0");
    struct blocked_call waiter = {.function = await_termination, .pool = pool};
    pid_t supervisor = supervisor_pid(), worker = next_worker(pool);
    tp_id running = occupy_worker(pool, "gate"),
          queued = submit_text(pool, "echo", "a reply beyond the slot's size");
    begin_call(&waiter);
    EXPECT(tp_shutdown(pool), 0);
    EXPECT(tp_shutdown(pool), 0);
    ck_assert_uint_eq(stats_of(pool).state, TP_SHUTDOWN);
    EXPECT(tp_await_termination(pool, 50), -ETIMEDOUT);

    open_gate("gate");
    EXPECT(end_call(&waiter), 0);
    ck_assert(is_gone(worker));
    AWAIT(is_gone(supervisor));
    EXPECT_OUTCOME(pool, running, TP_OK);
    EXPECT_REPLY(pool, queued, "a reply beyond the slot's size");
    EXPECT(tp_submit(pool, "echo", "", 0, NULL, NULL), -ESHUTDOWN);
    tp_close(pool);
}
END_TEST

START_TEST(shutdown_now_interrupts_and_lists_the_queue_in_order)
{
    tp_id *drained;
    size_t count;
    tp_pool *pool = start_pool("-j 1 --grace 1h"), *other;
    EXPECT(tp_open(NULL, &other), 0);
    tp_id running = start_alone(pool, "hang"), queue[4] = {submit_text(pool, "echo", "")};
    EXPECT(tp_cancel(pool, submit_text(pool, "echo", "")), 0);
    queue[1] = submit_text(other, "echo", "");
    EXPECT(tp_submit(pool, "echo", "", 0, NULL, NULL), 0);
    queue[3] = submit_text(pool, "echo", "");
    if (_i)
        EXPECT(tp_shutdown(pool), 0);

    EXPECT(tp_shutdown_now(pool, &drained, &count), 0);
    ck_assert_uint_eq(count, COUNT(queue));
    ck_assert_mem_eq(drained, queue, sizeof queue);
    EXPECT(tp_await_termination(other, PATIENCE_MS), 0);
    EXPECT_OUTCOME(pool, running, TP_CANCELLED);
    EXPECT_REPLY(pool, running, "EINTR");
    EXPECT_OUTCOME(other, queue[1], TP_CANCELLED);
    ck_assert_uint_eq(stats_of(pool).completed, 1);
    free(drained);
    tp_close(other);
    tp_close(pool);
}
END_TEST

START_TEST(a_long_queue_is_listed_in_full)
{
    enum { TASKS = 100000 };
    static tp_input inputs[TASKS];
    static tp_id ids[TASKS];
    tp_id *drained;
    size_t count;
    tp_pool *pool = start_pool("-j 1");
    start_alone(pool, "hang");
    EXPECT(tp_submit_batch(pool, "echo", inputs, TASKS, NULL, ids, NULL), 0);
    EXPECT(tp_shutdown_now(pool, &drained, &count), 0);
    ck_assert_uint_eq(count, TASKS);
    ck_assert_mem_eq(drained, ids, sizeof ids);
    free(drained);
    tp_close(pool);
}
END_TEST

START_TEST(a_task_that_ignores_the_interrupt_holds_the_pool_in_stop_for_the_grace_time)
{
    tp_pool *pool = start_pool(_i ? "-j 1 --grace 100ms" : "-j 1 --grace 1h");
    tp_id id = occupy_worker(pool, "gate");
    EXPECT(tp_shutdown_now(pool, NULL, NULL), 0);
    if (!_i) {
        EXPECT(tp_shutdown(pool), 0);
        EXPECT(tp_await_termination(pool, 50), -ETIMEDOUT);
        ck_assert_uint_eq(stats_of(pool).state, TP_STOP);
        open_gate("gate");
    }
    EXPECT(tp_await_termination(pool, PATIENCE_MS), 0);
    EXPECT_OUTCOME(pool, id, TP_CANCELLED);
    tp_close(pool);
}
END_TEST

START_TEST(a_terminated_pool_can_be_stopped_again_and_its_successor_is_another_pool)
{
    tp_id *drained = (tp_id *)&drained;
    size_t count = 1;
    tp_pool *pool = start_pool("-j 1");
    EXPECT(tp_shutdown(pool), 0);
    EXPECT(tp_await_termination(pool, PATIENCE_MS), 0);
    tp_pool *successor = start_pool("-j 1");
    EXPECT(tp_shutdown(pool), 0);
    EXPECT(tp_shutdown_now(pool, &drained, &count), 0);
    ck_assert(drained == NULL && count == 0);
    EXPECT(tp_await_termination(pool, 0), 0);
    EXPECT_OUTCOME(successor, submit_text(successor, "echo", ""), TP_OK);
    tp_close(successor);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, shutdown_runs_the_queue_and_disturbs_no_task);
    tcase_add_loop_test(tests, shutdown_now_interrupts_and_lists_the_queue_in_order, 0, 2);
    tcase_add_test(tests, a_long_queue_is_listed_in_full);
    tcase_add_loop_test(tests, a_task_that_ignores_the_interrupt_holds_the_pool_in_stop_for_the_grace_time, 0,
                        2);
    tcase_add_test(tests, a_terminated_pool_can_be_stopped_again_and_its_successor_is_another_pool);
}

int main(void)
{
    return run_suite("shutdown", add);
}
