/* Submitting, waiting for and releasing tasks. */
#include "library/fixtures.h"

#include <sys/time.h>

START_TEST(a_result_can_be_read_again_until_it_is_released)
{
    tp_result result;
    tp_pool *pool = start_pool("-j 1");
    tp_id id = submit_text(pool, "echo", "hello");
    memset(&result, 0xff, sizeof result);
    EXPECT(tp_wait(pool, id, -1, &result), 0);
    tp_result wanted = {.outcome = TP_OK, .data = result.data, .len = 5};
    ck_assert_mem_eq(&result, &wanted, sizeof result);
    EXPECT(tp_wait(pool, id, 0, NULL), 0);
    EXPECT_REPLY(pool, id, "hello");

    tp_release(pool, id);
    /* This one takes over the slot, and the stale id must not reach it. */
    tp_id next = submit_text(pool, "echo", "next");
    EXPECT(tp_wait(pool, id, 0, NULL), -EINVAL);
    EXPECT(tp_cancel(pool, id), -EINVAL);
    tp_release(pool, id);
    EXPECT_REPLY(pool, next, "next");
    tp_close(pool);
}
END_TEST

START_TEST(a_failed_task_keeps_its_code_and_reply)
{
    static const char *const codes[] = {"1", "-22", "139", "2147483647", "-2147483648"};
    tp_pool *pool = start_pool("-j 1");
    for (size_t i = 0; i < COUNT(codes); i++) {
        tp_id id = submit_text(pool, "fail", codes[i]);
        EXPECT_OUTCOME(pool, id, TP_FAILED);
        EXPECT(await_result(pool, id).code, strtol(codes[i], NULL, 10));
        EXPECT(await_result(pool, id).signal, 0);
        EXPECT_REPLY(pool, id, codes[i]);
    }
    EXPECT_OUTCOME(pool, submit_text(pool, "exit", "0"), TP_CRASHED);
    tp_close(pool);
}
END_TEST

START_TEST(an_id_means_nothing_to_another_handle)
{
    tp_pool *pool = start_pool("-j 1"), *other;
    EXPECT(tp_open(NULL, &other), 0);
    tp_id id = occupy_worker(pool, "gate");
    const tp_id foreign[] = {id, 0, 1, UINT64_MAX};
    for (size_t i = 0; i < COUNT(foreign); i++) {
        EXPECT(tp_wait(other, foreign[i], 0, NULL), -EINVAL);
        EXPECT(tp_cancel(other, foreign[i]), -EINVAL);
        tp_release(other, foreign[i]);
    }
    tp_close(other);
    open_gate("gate");
    EXPECT_OUTCOME(pool, id, TP_OK);
    tp_close(pool);
}
END_TEST

START_TEST(a_bad_submit_is_refused_and_leaves_nothing)
{
    struct {
        tp_task_options options;
        uint64_t added_later;
    } newer = {{.size = sizeof newer}, 1};
    tp_id id = 0;
    tp_pool *pool = start_pool("-j 1");
    EXPECT(tp_submit(pool, "ech", "", 0, NULL, &id), -ENOENT);
    EXPECT(tp_submit(pool, "echo ", "", 0, NULL, &id), -ENOENT);
    EXPECT(tp_submit(pool, "", "", 0, NULL, &id), -ENOENT);
    EXPECT(tp_submit(pool, NULL, "", 0, NULL, &id), -EINVAL);
    EXPECT(tp_submit(pool, "echo", NULL, 1, NULL, &id), -EINVAL);
    EXPECT(tp_submit(pool, "echo", "", 0, OPTIONS(.flags = 8), &id), -EINVAL);
    EXPECT(tp_submit(pool, "echo", "", 0, OPTIONS(.flags = TP_TRY | TP_BLOCK), &id), -EINVAL);
    EXPECT(tp_submit(pool, "echo", "", 0, &(tp_task_options){0}, &id), -EINVAL);
    EXPECT(tp_submit(pool, "echo", "", 0, &newer.options, &id), -EINVAL);
    ck_assert_uint_eq(id, 0);
    ck_assert_uint_eq(stats_of(pool).slots_used + stats_of(pool).workers + stats_of(pool).rejected, 0);

    newer.added_later = 0;
    EXPECT(tp_submit(pool, "echo", NULL, 0, &newer.options, &id), 0);
    EXPECT_OUTCOME(pool, id, TP_OK);
    tp_close(pool);
}
END_TEST

START_TEST(the_input_is_copied_before_submit_returns)
{
    char input[] = "too long to fit in the task's own slot";
    tp_pool *pool = start_pool("-j 1");
    occupy_worker(pool, "gate");
    tp_id whole = submit_text(pool, "echo", input), tail = submit_text(pool, "echo", input + 30);
    memset(input, 0, sizeof input);
    open_gate("gate");
    EXPECT_REPLY(pool, whole, "too long to fit in the task's own slot");
    EXPECT_REPLY(pool, tail, "own slot");
    tp_close(pool);
}
END_TEST

static void ignore(int signal)
{
    (void)signal;
}

START_TEST(a_wait_lasts_its_full_time_through_signals_and_leaves_the_task_alone)
{
    tp_pool *pool = start_pool("-j 1");
    tp_id id = occupy_worker(pool, "gate");
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    uint64_t start = tp_now();
    EXPECT(tp_wait(pool, id, 0, NULL), -ETIMEDOUT);
    EXPECT(tp_wait(pool, id, 250, NULL), -ETIMEDOUT);
    EXPECT(tp_next(pool, 50, &(tp_id){0}, NULL), -ETIMEDOUT);
    EXPECT(tp_await_termination(pool, 50), -ETIMEDOUT);
    ck_assert_uint_ge(ms_since(start), 350);
    open_gate("gate");
    EXPECT_OUTCOME(pool, id, TP_OK);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    tp_close(pool);
}
END_TEST

START_TEST(one_thread_at_a_time_waits_for_an_id)
{
    tp_pool *pool = start_pool("-j 1");
    struct blocked_call waiter = {.function = wait_for_id, .pool = pool, .id = start_alone(pool, "hang")};
    begin_call(&waiter);
    EXPECT(tp_wait(pool, waiter.id, 0, NULL), -EBUSY);
    EXPECT(tp_wait_all(pool, &waiter.id, 1, 0, NULL), -EBUSY);
    EXPECT(tp_wait_first_ok(pool, &waiter.id, 1, 0, NULL, NULL), -EBUSY);
    EXPECT(tp_cancel(pool, waiter.id), 0);
    EXPECT(end_call(&waiter), 0);
    EXPECT_OUTCOME(pool, waiter.id, TP_CANCELLED);
    tp_close(pool);
}
END_TEST

START_TEST(releasing_an_id_ends_the_wait_for_it_but_not_the_task)
{
    tp_pool *pool = start_pool("-j 1");
    struct blocked_call waiter = {.function = wait_for_id, .pool = pool, .id = occupy_worker(pool, "gate")};
    begin_call(&waiter);
    tp_release(pool, waiter.id);
    EXPECT(end_call(&waiter), -EINVAL);
    ck_assert_uint_eq(stats_of(pool).active, 1);
    open_gate("gate");
    AWAIT(stats_of(pool).slots_used == 0);
    tp_close(pool);
}
END_TEST

START_TEST(a_handle_that_hoards_results_is_refused_and_no_other)
{
    enum { QUEUE = 100 };
    tp_id id, last = 0;
    tp_pool *pool = start_pool("-j 2 --queue 100 --policy block"), *other;
    int rc, held = 0;
    for (; (rc = tp_submit(pool, "echo", "x", 1, NULL, &id)) == 0; held++)
        last = id;
    EXPECT(rc, -ENOBUFS);
    ck_assert_int_ge(held, QUEUE + 4096);
    EXPECT(tp_input_buffer(pool, 1, &(void *){NULL}, &id), -ENOBUFS);
    EXPECT(tp_submit(pool, "echo", "x", 1, NULL, NULL), 0);

    EXPECT(tp_open(NULL, &other), 0);
    EXPECT_REPLY(other, submit_text(other, "echo", "served"), "served");
    tp_release(pool, last);
    EXPECT_REPLY(pool, submit_text(pool, "echo", "again"), "again");
    tp_close(pool);
    AWAIT(stats_of(other).slots_used == 1);
    tp_close(other);
}
END_TEST

/* Or they would work their way through a table that others have made large, and pay for all of it. */
START_TEST(round_trips_keep_to_one_slot_beside_a_kept_result)
{
    tp_pool *pool = start_pool("-j 1");
    tp_id first = submit_text(pool, "echo", "");
    EXPECT_OUTCOME(pool, first, TP_OK);
    tp_release(pool, first);
    submit_text(pool, "echo", "kept");
    const void *places[3];
    for (size_t i = 0; i < COUNT(places); i++) {
        tp_id id = submit_text(pool, "echo", "");
        places[i] = await_result(pool, id).data;
        tp_release(pool, id);
        ck_assert_ptr_eq(places[i], places[0]);
    }
    tp_close(pool);
}
END_TEST

START_TEST(the_largest_queue_is_exact)
{
    tp_pool *pool = start_pool("-j 1 --queue 500000");
    tp_id id, last = occupy_worker(pool, "gate");
    int rc, queued = 0;
    for (; (rc = tp_submit(pool, "echo", "x", 1, NULL, &id)) == 0; queued++)
        last = id;
    EXPECT(rc, -EAGAIN);
    EXPECT(queued, 500000);
    ck_assert_uint_eq(stats_of(pool).queued, 500000);
    open_gate("gate");
    EXPECT_REPLY(pool, last, "x");
    tp_close(pool);
}
END_TEST

START_TEST(when_the_supervisor_dies_unfinished_tasks_are_lost_and_results_stay)
{
    tp_pool *pool = start_pool("-j 1");
    tp_id done = submit_text(pool, "echo", "a reply that needs more than a slot");
    EXPECT_OUTCOME(pool, done, TP_OK);
    struct blocked_call waiter = {.function = wait_for_id, .pool = pool, .id = start_alone(pool, "stubborn")};
    tp_id queued = submit_text(pool, "echo", "");
    begin_call(&waiter);
    kill_supervisor();

    EXPECT(end_call(&waiter), 0);
    EXPECT_OUTCOME(pool, waiter.id, TP_LOST);
    EXPECT_OUTCOME(pool, queued, TP_LOST);
    EXPECT_REPLY(pool, done, "a reply that needs more than a slot");
    EXPECT(tp_submit(pool, "echo", "", 0, NULL, NULL), -EPIPE);
    EXPECT(tp_get_stats(pool, &(tp_stats){.size = sizeof(tp_stats)}), -EPIPE);
    EXPECT(tp_set_settings(pool, SETTINGS()), -EPIPE);
    EXPECT(tp_prestart(pool, 1, NULL), -EPIPE);
    EXPECT(tp_shutdown(pool), -EPIPE);
    EXPECT(tp_shutdown_now(pool, NULL, NULL), -EPIPE);
    EXPECT(tp_await_termination(pool, PATIENCE_MS), -EPIPE);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, a_result_can_be_read_again_until_it_is_released);
    tcase_add_test(tests, a_failed_task_keeps_its_code_and_reply);
    tcase_add_test(tests, an_id_means_nothing_to_another_handle);
    tcase_add_test(tests, a_bad_submit_is_refused_and_leaves_nothing);
    tcase_add_test(tests, the_input_is_copied_before_submit_returns);
    tcase_add_test(tests, a_wait_lasts_its_full_time_through_signals_and_leaves_the_task_alone);
    tcase_add_test(tests, one_thread_at_a_time_waits_for_an_id);
    tcase_add_test(tests, releasing_an_id_ends_the_wait_for_it_but_not_the_task);
    tcase_add_test(tests, a_handle_that_hoards_results_is_refused_and_no_other);
    tcase_add_test(tests, round_trips_keep_to_one_slot_beside_a_kept_result);
    tcase_add_test(tests, the_largest_queue_is_exact);
    tcase_add_test(tests, when_the_supervisor_dies_unfinished_tasks_are_lost_and_results_stay);
}

int main(void)
{
    return run_suite("tasks", add);
}
