/* The calls that a client with a poll loop of its own needs. */
#include "embedding/hosts.h"
#include "library/activity.h"

#define BIG_USER 0xfedcba9876543210U

static tp_id submit_as(tp_pool *pool, const char *handler, uint64_t user)
{
    tp_id id;
    ck_assert_int_eq(tp_submit(pool, handler, NULL, 0, TASK_OPTIONS(.user = user), &id), 0);
    return id;
}

static void expect_end(tp_pool *pool, tp_id id, enum tp_outcome outcome, uint64_t user)
{
    tp_result result = await_result(pool, id);
    ck_assert_int_eq(result.outcome, outcome);
    ck_assert_uint_eq(result.user, user);
    tp_release(pool, id);
}

static enum tp_progress progress_of(tp_pool *pool, tp_id id)
{
    enum tp_progress progress;
    ck_assert_int_eq(tp_get_progress(pool, id, &progress), 0);
    return progress;
}

static void set_policy(tp_pool *pool, enum tp_policy policy)
{
    ck_assert_int_eq(tp_set_settings(pool, SETTINGS(.given = TP_SET_POLICY, .policy = policy)), 0);
}

START_TEST(user_comes_back_from_every_submit_and_wait)
{
    tp_pool *pool = create_with_one_worker(THIS_PROGRAM, 10);
    tp_id ids[4] = {submit_as(pool, "echo", BIG_USER)}, id;
    const uint64_t users[] = {BIG_USER, 2, 2, 3};
    ck_assert_int_eq(tp_submit_batch(pool, "echo", (tp_input[]){{"a", 1}, {"b", 1}}, 2,
                                     TASK_OPTIONS(.user = 2), ids + 1, &(size_t){0}),
                     0);
    ck_assert_int_eq(tp_input_buffer(pool, 1, &(void *){NULL}, &ids[3]), 0);
    ck_assert_int_eq(tp_submit_buffer(pool, "echo", ids[3], 0, TASK_OPTIONS(.user = 3)), 0);
    tp_result results[4], result;
    ck_assert_int_eq(tp_wait_all(pool, ids, 4, PATIENCE_MS, results), 0);
    uint64_t sum = 0;
    for (int i = 0; i < 4; i++) {
        ck_assert_uint_eq(results[i].user, users[i]);
        ck_assert_int_eq(tp_wait_first_ok(pool, &ids[i], 1, 0, &(size_t){0}, &result), 0);
        ck_assert_uint_eq(result.user, users[i]);
        ck_assert_int_eq(tp_next(pool, PATIENCE_MS, &id, &result), 0);
        sum += result.user;
    }
    ck_assert_uint_eq(sum, BIG_USER + 7);

    /* A slot that is used again forgets, and an older struct ends before the field. */
    expect_end(pool, ids[0], TP_OK, BIG_USER);
    expect_end(pool, submit_text(pool, "echo", ""), TP_OK, 0);
    expect_end(pool, ids[3], TP_OK, 3);
    tp_task_options old = {.size = offsetof(tp_task_options, user), .user = 9};
    ck_assert_int_eq(tp_submit(pool, "echo", NULL, 0, &old, &id), 0);
    expect_end(pool, id, TP_OK, 0);
    tp_close(pool);
}
END_TEST

START_TEST(user_comes_back_with_every_outcome)
{
    tp_pool *pool = create_with_one_worker(THIS_PROGRAM, 1);
    pid_t supervisor = supervisor_of(pool);
    expect_end(pool, submit_as(pool, "abort", 1), TP_CRASHED, 1);
    tp_id running = submit_as(pool, "stubborn", 2);
    AWAIT(progress_of(pool, running) == TP_STARTED);
    tp_id oldest = submit_as(pool, "echo", 3);
    set_policy(pool, TP_POLICY_DISCARD);
    expect_end(pool, submit_as(pool, "echo", 4), TP_DISCARDED, 4);
    set_policy(pool, TP_POLICY_CALLER_RUNS);
    expect_end(pool, submit_as(pool, "echo", 5), TP_OK, 5);
    set_policy(pool, TP_POLICY_DISCARD_OLDEST);
    tp_id newest = submit_as(pool, "echo", 6);
    expect_end(pool, oldest, TP_DISCARDED, 3);
    ck_assert_int_eq(tp_cancel(pool, newest), 0);
    expect_end(pool, newest, TP_CANCELLED, 6);
    kill(supervisor, SIGKILL);
    expect_end(pool, running, TP_LOST, 2);
    tp_close(pool);
}
END_TEST

START_TEST(only_a_queued_task_is_withdrawn)
{
    tp_pool *pool = create_with_one_worker(THIS_PROGRAM, 1);
    tp_id running = submit_gate(pool, "gate");
    await_gate_started("gate");
    tp_id queued = submit_as(pool, "abort", 1);
    ck_assert_int_eq(progress_of(pool, running), TP_STARTED);
    ck_assert_int_eq(progress_of(pool, queued), TP_QUEUED);

    pid_t child = check_fork();
    if (child == 0) {
        ck_assert_int_eq(tp_withdraw(pool, queued), -ECHILD);
        ck_assert_int_eq(tp_get_progress(pool, queued, &(enum tp_progress){0}), -ECHILD);
        ck_assert_int_eq(tp_room_fd(pool, &(int){0}), -ECHILD);
        ck_assert_int_eq(tp_submit(pool, "echo", NULL, 0, TASK_OPTIONS(.flags = TP_POLL, .user = 1), NULL),
                         -ECHILD);
        _exit(0);
    }
    expect_success_of(child);

    ck_assert_int_eq(tp_withdraw(pool, running), -EBUSY);
    ck_assert_int_eq(tp_withdraw(pool, queued), 0);
    ck_assert_int_eq(tp_withdraw(pool, queued), -EALREADY);
    ck_assert_int_eq(progress_of(pool, queued), TP_ENDED);
    expect_end(pool, queued, TP_CANCELLED, 1);
    ck_assert_int_eq(tp_withdraw(pool, queued), -EINVAL);
    ck_assert_int_eq(tp_get_progress(pool, queued, &(enum tp_progress){0}), -EINVAL);
    ck_assert_int_eq(tp_get_progress(pool, running, NULL), -EINVAL);
    open_gate("gate");
    expect_end(pool, running, TP_OK, 0);
    tp_close(pool);
}
END_TEST

static int offer(tp_pool *pool)
{
    return tp_submit(pool, "echo", NULL, 0, TASK_OPTIONS(.flags = TP_POLL), NULL);
}

static int offer_until_answered(tp_pool *pool)
{
    int rc, room;
    for (uint64_t deadline = tp_deadline(PATIENCE_MS); (rc = offer(pool)) == -EAGAIN; close(room)) {
        ck_assert_int_eq(tp_room_fd(pool, &room), 0);
        ck_assert(is_readable(room, PATIENCE_MS) && tp_now() < deadline);
    }
    return rc;
}

START_TEST(the_room_descriptor_tells_of_room_a_shutdown_and_a_death)
{
    static const int answers[] = {0, -ESHUTDOWN, -EPIPE};
    int queue = _i % 2, answer = answers[_i / 2], room;
    tp_pool *pool = create_with_one_worker(THIS_PROGRAM, (uint32_t)queue);
    set_policy(pool, TP_POLICY_DISCARD);
    submit_gate(pool, "gate");
    pid_t supervisor = tp_read_process(await_gate_started("gate")).parent;
    if (queue)
        ck_assert_int_eq(offer(pool), 0);
    ck_assert_int_eq(offer(pool), -EAGAIN);
    ck_assert_int_eq(tp_room_fd(pool, &room), 0);
    ck_assert_uint_eq(stats_of(pool).rejected, 0);
    ck_assert(!is_readable(room, 0));
    if (answer == 0)
        open_gate("gate");
    else
        ck_assert_int_eq(answer == -EPIPE ? kill(supervisor, SIGKILL) : tp_shutdown(pool), 0);
    ck_assert(is_readable(room, PATIENCE_MS));
    ck_assert_int_eq(offer_until_answered(pool), answer);
    tp_close(pool);
}
END_TEST

static tp_pool *create_with_two_idle_workers(uint32_t queue)
{
    /* Workers become this process's descendants, which are all that Yama lets it trace. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    tp_pool_options options = options_for(THIS_PROGRAM);
    options.name = "default";
    options.flags = TP_PRESTART;
    options.settings =
        SETTINGS(.given = TP_SET_CORE | TP_SET_MAX | TP_SET_QUEUE, .core = 2, .max = 2, .queue = queue);
    tp_pool *pool;
    ck_assert_int_eq(tp_create(&options, &pool), 0);
    return pool;
}

static void poll_for_one_task(tp_pool *pool)
{
    int fd;
    tp_id id;
    ck_assert_int_eq(tp_poll_fd(pool, &fd), 0);
    ck_assert_int_eq(tp_next(pool, 0, &id, &(tp_result){0}), -ETIMEDOUT);
    tp_id submitted = submit_text(pool, "echo", "");
    do
        ck_assert(is_readable(fd, PATIENCE_MS));
    while (tp_next(pool, 0, &id, &(tp_result){0}) == -ETIMEDOUT);
    ck_assert_uint_eq(id, submitted);
    expect_end(pool, id, TP_OK, 0);
}

START_TEST(a_client_that_only_polls_goes_round_a_worker_that_a_debugger_holds)
{
    tp_pool *pool = create_with_two_idle_workers(_i % 2);
    /* A first task wakes the supervisor. One that follows soon is left to its timer. */
    if (_i / 2 == 2)
        poll_for_one_task(pool);
    await_idle_workers(2);
    AWAIT(is_at_rest(supervisor_pid()));
    pid_t worker = await_idle_workers(2);
    freeze(worker, BY_DEBUGGER);
    if (_i / 2)
        poll_for_one_task(pool);
    else
        for (int i = 0; i < 10; i++)
            ck_assert_int_eq(offer_until_answered(pool), 0);
    thaw(worker, BY_DEBUGGER);
    tp_close(pool);
}
END_TEST

/* For longer than two periods of the supervisor's check. */
static bool stays_asleep(pid_t supervisor)
{
    uint64_t switches = activity_under(supervisor).switches;
    usleep(1200 * 1000);
    return activity_under(supervisor).switches == switches;
}

START_TEST(an_idle_pool_with_a_polling_client_does_not_wake)
{
    tp_pool *pool = create_with_two_idle_workers(1);
    poll_for_one_task(pool);
    AWAIT(stays_asleep(supervisor_pid()));
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, user_comes_back_from_every_submit_and_wait);
    tcase_add_test(tests, user_comes_back_with_every_outcome);
    tcase_add_test(tests, only_a_queued_task_is_withdrawn);
    tcase_add_loop_test(tests, the_room_descriptor_tells_of_room_a_shutdown_and_a_death, 0, 6);
    tcase_add_loop_test(tests, a_client_that_only_polls_goes_round_a_worker_that_a_debugger_holds, 0, 6);
    tcase_add_test(tests, an_idle_pool_with_a_polling_client_does_not_wake);
}

int main(void)
{
    tp_serve(tp_module_init);
    return run_suite("own_client", add);
}
