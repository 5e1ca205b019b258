/* What a full pool does with one more task. */
#include "library/fixtures.h"

static const char *const policies[] = {
    [TP_POLICY_ABORT] = "abort",
    [TP_POLICY_BLOCK] = "block",
    [TP_POLICY_CALLER_RUNS] = "caller-runs",
    [TP_POLICY_DISCARD] = "discard",
    [TP_POLICY_DISCARD_OLDEST] = "discard-oldest",
};

static tp_id running, queued;

/* One worker, held by a task that ends when it is cancelled, and a full queue of 0 or 1. */
static tp_pool *start_full_pool(enum tp_policy policy, int queue)
{
    tp_pool *pool;
    EXPECT(shell("tpctl start -j 1 --queue %d --policy %s --module '%s'", queue, policies[policy],
                 MODULE("linked_handlers")),
           0);
    EXPECT(tp_open(NULL, &pool), 0);
    running = start_alone(pool, "hang");
    if (queue)
        queued = submit_text(pool, "echo", "queued");
    return pool;
}

static int submit_blocking(struct blocked_call *call)
{
    return tp_submit(call->pool, "echo", "late", 4, OPTIONS(.flags = TP_BLOCK), &call->id);
}

START_TEST(abort_refuses_and_counts_it)
{
    tp_pool *pool = start_full_pool(TP_POLICY_ABORT, _i);
    EXPECT(tp_submit(pool, "echo", "", 0, NULL, &(tp_id){0}), -EAGAIN);
    EXPECT(tp_submit(pool, "echo", "", 0, NULL, NULL), -EAGAIN);
    ck_assert_uint_eq(stats_of(pool).rejected, 2);
    ck_assert_uint_eq(stats_of(pool).slots_used, 1 + _i);
    tp_close(pool);
}
END_TEST

START_TEST(block_sleeps_until_there_is_room)
{
    struct blocked_call submit = {.function = submit_echo, .pool = start_full_pool(TP_POLICY_BLOCK, _i)};
    begin_call(&submit);
    uint64_t start = tp_now(), switches = activity_of(submit.thread_id).switches;
    EXPECT(tp_wait(submit.pool, running, 300, NULL), -ETIMEDOUT);
    /* It looks up once a second, for a worker that has been frozen unreported. */
    ck_assert_uint_le(activity_of(submit.thread_id).switches - switches, 5 + ms_since(start) / 200);
    EXPECT(tp_cancel(submit.pool, running), 0);
    EXPECT(end_call(&submit), 0);
    EXPECT_REPLY(submit.pool, submit.id, "late");
    ck_assert_uint_eq(stats_of(submit.pool).rejected, 0);
    tp_close(submit.pool);
}
END_TEST

static const struct {
    const char *command;
    int rc;
    enum tp_outcome outcome;
} reliefs[] = {
    {"set --max 2", 0, TP_OK},          {"set --policy discard", 0, TP_DISCARDED},
    {"set --policy abort", -EAGAIN, 0}, {"stop --no-wait", -ESHUTDOWN, 0},
    {"stop --now", -ESHUTDOWN, 0},
};

START_TEST(a_blocked_submit_follows_a_change_in_the_pool)
{
    struct blocked_call submit = {.function = submit_echo, .pool = start_full_pool(TP_POLICY_BLOCK, _i % 2)};
    begin_call(&submit);
    EXPECT(shell("tpctl %s", reliefs[_i / 2].command), 0);
    EXPECT(end_call(&submit), reliefs[_i / 2].rc);
    if (submit.rc == 0)
        EXPECT_OUTCOME(submit.pool, submit.id, reliefs[_i / 2].outcome);
    tp_close(submit.pool);
}
END_TEST

START_TEST(a_cancel_in_the_queue_lets_a_blocked_submit_in)
{
    struct blocked_call submit = {.function = submit_echo, .pool = start_full_pool(TP_POLICY_BLOCK, 1)};
    begin_call(&submit);
    EXPECT(tp_cancel(submit.pool, queued), 0);
    EXPECT(end_call(&submit), 0);
    ck_assert_uint_eq(stats_of(submit.pool).queued, 1);
    tp_close(submit.pool);
}
END_TEST

START_TEST(the_supervisors_death_ends_a_blocked_submit)
{
    struct blocked_call submit = {.function = submit_echo, .pool = start_full_pool(TP_POLICY_BLOCK, _i)};
    begin_call(&submit);
    kill_supervisor();
    EXPECT(end_call(&submit), -EPIPE);
    tp_close(submit.pool);
}
END_TEST

START_TEST(caller_runs_runs_the_task_in_the_submitter)
{
    tp_result result;
    tp_pool *pool = start_full_pool(TP_POLICY_CALLER_RUNS, _i);
    EXPECT(next_worker(pool), getpid());
    tp_id id = submit_text(pool, "fail", "7, and more than fits in a slot");
    EXPECT(tp_wait(pool, id, 0, &result), 0);
    EXPECT(result.outcome, TP_FAILED);
    EXPECT(result.code, 7);
    EXPECT_REPLY(pool, id, "7, and more than fits in a slot");
    tp_release(pool, id);
    EXPECT(tp_submit(pool, "echo", "", 0, NULL, NULL), 0);
    ck_assert_uint_eq(stats_of(pool).slots_used, 1 + _i);
    ck_assert_uint_eq(stats_of(pool).completed + stats_of(pool).rejected, 0);
    tp_close(pool);
}
END_TEST

START_TEST(a_submitter_that_cannot_load_the_module_is_refused)
{
    tp_pool *pool;
    EXPECT(shell("cp '%s' copy.so && tpctl start -j 1 --queue 0 --policy caller-runs --module ./copy.so",
                 MODULE("linked_handlers")),
           0);
    EXPECT(tp_open(NULL, &pool), 0);
    start_alone(pool, "hang");
    EXPECT(unlink("copy.so"), 0);
    EXPECT(tp_submit(pool, "echo", "", 0, NULL, &(tp_id){0}), -EAGAIN);
    ck_assert_uint_eq(stats_of(pool).rejected, 1);
    tp_close(pool);
}
END_TEST

START_TEST(discard_drops_the_new_task)
{
    tp_pool *pool = start_full_pool(TP_POLICY_DISCARD, _i);
    tp_id id = submit_text(pool, "echo", "dropped");
    EXPECT(tp_cancel(pool, id), -EALREADY);
    EXPECT_OUTCOME(pool, id, TP_DISCARDED);
    EXPECT_REPLY(pool, id, "");
    tp_release(pool, id);
    EXPECT(tp_submit(pool, "echo", "", 0, NULL, NULL), 0);
    ck_assert_uint_eq(stats_of(pool).slots_used, 1 + _i);
    tp_close(pool);
}
END_TEST

START_TEST(dropping_the_oldest_task_wakes_whoever_waits_for_it)
{
    tp_pool *pool = start_full_pool(TP_POLICY_DISCARD_OLDEST, 1), *other;
    struct blocked_call waiter = {.function = wait_for_id, .pool = pool, .id = queued};
    begin_call(&waiter);
    EXPECT(tp_open(NULL, &other), 0);
    EXPECT(tp_submit(other, "echo", "", 0, NULL, NULL), 0);
    EXPECT(end_call(&waiter), 0);
    EXPECT_OUTCOME(pool, queued, TP_DISCARDED);

    tp_id newest = submit_text(other, "echo", "newest");
    EXPECT(tp_cancel(pool, running), 0);
    EXPECT_REPLY(other, newest, "newest");
    ck_assert_uint_eq(stats_of(pool).completed, 2);
    ck_assert_uint_eq(stats_of(pool).slots_used, 3);
    tp_close(other);
    tp_close(pool);
}
END_TEST

START_TEST(whatever_the_policy_try_fails_and_block_waits)
{
    struct blocked_call submit = {.function = submit_blocking, .pool = start_full_pool(_i, 1)};
    EXPECT(tp_submit(submit.pool, "echo", "", 0, OPTIONS(.flags = TP_TRY), NULL), -EAGAIN);
    begin_call(&submit);
    EXPECT(tp_cancel(submit.pool, running), 0);
    EXPECT(end_call(&submit), 0);
    EXPECT_REPLY(submit.pool, queued, "queued");
    EXPECT_REPLY(submit.pool, submit.id, "late");
    ck_assert_uint_eq(stats_of(submit.pool).completed, 3);
    tp_close(submit.pool);
}
END_TEST

START_TEST(whatever_the_policy_shutdown_keeps_a_new_task_out_of_the_queue)
{
    tp_id id;
    bool refuses = _i == TP_POLICY_ABORT || _i == TP_POLICY_BLOCK;
    tp_pool *pool = start_full_pool(_i, 1);
    EXPECT(tp_shutdown(pool), 0);
    EXPECT(tp_submit(pool, "echo", "", 0, OPTIONS(.flags = TP_TRY), &id), -ESHUTDOWN);
    EXPECT(tp_submit(pool, "echo", "", 0, OPTIONS(.flags = TP_BLOCK), &id), -ESHUTDOWN);
    EXPECT(tp_submit(pool, "echo", "", 0, NULL, &id), refuses ? -ESHUTDOWN : 0);
    if (!refuses)
        EXPECT_OUTCOME(pool, id, TP_DISCARDED);
    EXPECT(tp_cancel(pool, running), 0);
    EXPECT_REPLY(pool, queued, "queued");
    tp_close(pool);
}
END_TEST

START_TEST(direct_hand_off_never_refuses_a_submitter_that_waited_for_its_last_task)
{
    tp_pool *pool = start_pool("--core 0 --max 3 --queue 0");
    pid_t worker = next_worker(pool);
    for (int i = 0; i < 2000; i++)
        EXPECT(next_worker(pool), worker);
    occupy_worker(pool, "first");
    occupy_worker(pool, "second");
    occupy_worker(pool, "third");
    EXPECT(tp_submit(pool, "echo", "", 0, NULL, NULL), -EAGAIN);
    ck_assert_uint_eq(stats_of(pool).queued, 0);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, abort_refuses_and_counts_it, 0, 2);
    tcase_add_loop_test(tests, block_sleeps_until_there_is_room, 0, 2);
    tcase_add_loop_test(tests, a_blocked_submit_follows_a_change_in_the_pool, 0, 2 * COUNT(reliefs));
    tcase_add_test(tests, a_cancel_in_the_queue_lets_a_blocked_submit_in);
    tcase_add_loop_test(tests, the_supervisors_death_ends_a_blocked_submit, 0, 2);
    tcase_add_loop_test(tests, caller_runs_runs_the_task_in_the_submitter, 0, 2);
    tcase_add_test(tests, a_submitter_that_cannot_load_the_module_is_refused);
    tcase_add_loop_test(tests, discard_drops_the_new_task, 0, 2);
    tcase_add_test(tests, dropping_the_oldest_task_wakes_whoever_waits_for_it);
    tcase_add_loop_test(tests, whatever_the_policy_try_fails_and_block_waits, 0, COUNT(policies));
    tcase_add_loop_test(tests, whatever_the_policy_shutdown_keeps_a_new_task_out_of_the_queue, 0,
                        COUNT(policies));
    tcase_add_test(tests, direct_hand_off_never_refuses_a_submitter_that_waited_for_its_last_task);
}

int main(void)
{
    return run_suite("policies", add);
}
