/* Tasks as they end: tp_next and its descriptor. */
#include "library/fixtures.h"

#include <poll.h>

static bool is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

static void expect_next(tp_pool *pool, tp_id wanted, enum tp_outcome outcome)
{
    tp_id id;
    tp_result result;
    EXPECT(tp_next(pool, PATIENCE_MS, &id, &result), 0);
    ck_assert_uint_eq(id, wanted);
    EXPECT(result.outcome, outcome);
}

START_TEST(tasks_are_yielded_as_they_end_and_only_once)
{
    tp_pool *pool = start_pool("-j 2");
    tp_id first = occupy_worker(pool, "first"), second = occupy_worker(pool, "second"), id;
    EXPECT(tp_next(pool, 0, &id, NULL), -ETIMEDOUT);
    EXPECT(tp_next(pool, 0, NULL, NULL), -EINVAL);
    open_gate("second");
    expect_next(pool, second, TP_OK);
    open_gate("first");
    expect_next(pool, first, TP_OK);
    EXPECT(tp_next(pool, 10, &id, NULL), -ETIMEDOUT);
    EXPECT_OUTCOME(pool, first, TP_OK);
    tp_close(pool);
}
END_TEST

START_TEST(every_way_to_end_is_yielded)
{
    tp_id id;
    tp_pool *pool = start_pool("-j 1 --queue 1 --policy discard");
    expect_next(pool, submit_text(pool, "fail", "1"), TP_FAILED);
    expect_next(pool, submit_text(pool, "abort", ""), TP_CRASHED);
    EXPECT(tp_submit(pool, "hang", "", 0, OPTIONS(.timeout_ms = 1), &id), 0);
    expect_next(pool, id, TP_TIMEOUT);

    tp_id running = start_alone(pool, "stubborn"), oldest = submit_text(pool, "echo", "");
    expect_next(pool, submit_text(pool, "echo", ""), TP_DISCARDED);
    EXPECT(shell("tpctl set --policy discard-oldest"), 0);
    id = submit_text(pool, "echo", "");
    expect_next(pool, oldest, TP_DISCARDED);
    EXPECT(tp_cancel(pool, id), 0);
    expect_next(pool, id, TP_CANCELLED);
    kill_supervisor();
    expect_next(pool, running, TP_LOST);
    EXPECT(tp_next(pool, -1, &id, NULL), -EPIPE);
    tp_close(pool);
}
END_TEST

START_TEST(only_the_handles_own_unreleased_tasks_are_yielded)
{
    tp_id id;
    tp_pool *pool = start_pool("-j 1"), *other;
    EXPECT(tp_open(NULL, &other), 0);
    tp_id early = submit_text(pool, "echo", ""), released = submit_text(pool, "echo", "");
    EXPECT(tp_submit(pool, "echo", "", 0, NULL, NULL), 0);
    EXPECT(tp_input_buffer(pool, 1, &(void *){NULL}, &id), 0);
    EXPECT_OUTCOME(other, submit_text(other, "echo", ""), TP_OK);
    tp_release(pool, released);
    expect_next(pool, early, TP_OK);
    EXPECT(tp_next(pool, 0, &id, NULL), -ETIMEDOUT);
    tp_close(other);
    tp_close(pool);
}
END_TEST

START_TEST(the_descriptor_is_readable_from_an_end_until_next_has_no_more)
{
    int fd, again;
    tp_id id;
    tp_pool *pool = start_pool("-j 1");
    EXPECT(tp_poll_fd(pool, NULL), -EINVAL);
    EXPECT(tp_poll_fd(pool, &fd), 0);
    EXPECT(tp_poll_fd(pool, &again), 0);
    EXPECT(again, fd);
    tp_id first = occupy_worker(pool, "gate"), second = submit_text(pool, "echo", "");
    ck_assert(!is_readable(fd, 0));
    open_gate("gate");
    EXPECT(tp_wait_all(pool, (tp_id[]){first, second}, 2, PATIENCE_MS, NULL), 0);
    for (int i = 0; i < 2; i++) {
        ck_assert(is_readable(fd, PATIENCE_MS));
        EXPECT(tp_next(pool, 0, &id, NULL), 0);
    }
    AWAIT(is_at_rest(supervisor_pid()));
    EXPECT(tp_next(pool, 0, &id, NULL), -ETIMEDOUT);
    ck_assert(!is_readable(fd, 10));
    tp_close(pool);
}
END_TEST

START_TEST(a_running_task_does_not_make_a_new_descriptor_readable)
{
    int fd;
    tp_pool *pool = start_pool("-j 1");
    start_alone(pool, "stubborn");
    EXPECT(tp_poll_fd(pool, &fd), 0);
    AWAIT(is_at_rest(supervisor_pid()));
    ck_assert(!is_readable(fd, 0));
    tp_close(pool);
}
END_TEST

/* A lost wake-up would stop it, since nothing but the descriptor drives it. */
START_TEST(an_event_loop_sees_every_task)
{
    enum { TASKS = 20000 };
    static bool seen[TASKS];
    const int in_flight = _i ? 64 : 1;
    int fd, submitted = 0, ended = 0, wrong = 0;
    tp_id id;
    tp_result result;
    tp_pool *pool = start_pool("-j 2");
    EXPECT(tp_poll_fd(pool, &fd), 0);
    while (ended < (_i ? TASKS : TASKS / 10)) {
        for (; submitted < MIN(TASKS, ended + in_flight); submitted++)
            wrong += tp_submit(pool, "echo", &submitted, sizeof submitted, NULL, &id) != 0;
        ck_assert(is_readable(fd, PATIENCE_MS));
        for (; tp_next(pool, 0, &id, &result) == 0; ended++) {
            wrong += seen[*(const int *)result.data];
            seen[*(const int *)result.data] = true;
            tp_release(pool, id);
        }
    }
    EXPECT(wrong, 0);
    tp_close(pool);
}
END_TEST

static _Atomic int collected;

static int collect_until_the_end(struct blocked_call *call)
{
    int rc;
    for (; (rc = take_next(call)) == 0; collected++)
        tp_release(call->pool, call->id);
    return rc;
}

START_TEST(threads_share_the_tasks_between_them_until_the_pool_has_ended)
{
    enum { TASKS = 10000 };
    struct blocked_call collectors[3];
    tp_pool *pool = start_pool("-j 2");
    for (size_t i = 0; i < COUNT(collectors); i++) {
        collectors[i] = (struct blocked_call){.function = collect_until_the_end, .pool = pool};
        begin_call(&collectors[i]);
    }
    for (int i = 0; i < TASKS; i++)
        submit_text(pool, "echo", "");
    AWAIT(collected == TASKS);
    EXPECT(tp_shutdown(pool), 0);
    for (size_t i = 0; i < COUNT(collectors); i++)
        EXPECT(end_call(&collectors[i]), -EPIPE);
    EXPECT(collected, TASKS);
    tp_close(pool);
}
END_TEST

START_TEST(a_pool_that_has_ended_still_yields_what_is_left)
{
    int fd = -1;
    tp_pool *pool = start_pool("-j 1");
    if (_i)
        EXPECT(tp_poll_fd(pool, &fd), 0);
    tp_id id = submit_text(pool, "echo", "");
    EXPECT(shell("tpctl stop"), 0);
    EXPECT(tp_poll_fd(pool, &fd), 0);
    ck_assert(is_readable(fd, PATIENCE_MS));
    expect_next(pool, id, TP_OK);
    EXPECT(tp_next(pool, 0, &id, NULL), -EPIPE);
    ck_assert(is_readable(fd, 0));
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, tasks_are_yielded_as_they_end_and_only_once);
    tcase_add_test(tests, every_way_to_end_is_yielded);
    tcase_add_test(tests, only_the_handles_own_unreleased_tasks_are_yielded);
    tcase_add_test(tests, the_descriptor_is_readable_from_an_end_until_next_has_no_more);
    tcase_add_test(tests, a_running_task_does_not_make_a_new_descriptor_readable);
    tcase_add_loop_test(tests, an_event_loop_sees_every_task, 0, 2);
    tcase_add_test(tests, threads_share_the_tasks_between_them_until_the_pool_has_ended);
    tcase_add_loop_test(tests, a_pool_that_has_ended_still_yields_what_is_left, 0, 2);
}

int main(void)
{
    return run_suite("next", add);
}
