/* Clients that fork, close their standard descriptors or hoard results. */
#include "library/fixtures.h"

#include <fcntl.h>
#include <sys/wait.h>

static void expect_every_call_to_fail(tp_pool *pool, tp_id id)
{
    tp_id other;
    tp_stats stats = {.size = sizeof stats};
    EXPECT(tp_submit(pool, "echo", "child", 5, NULL, &other), -ECHILD);
    EXPECT(tp_submit(pool, "echo", "child", 5, NULL, NULL), -ECHILD);
    EXPECT(tp_submit_batch(pool, "echo", &(tp_input){"", 0}, 1, NULL, &other, NULL), -ECHILD);
    EXPECT(tp_input_buffer(pool, 100, &(void *){NULL}, &other), -ECHILD);
    EXPECT(tp_submit_buffer(pool, "echo", id, 0, NULL), -ECHILD);
    EXPECT(tp_wait(pool, id, 0, NULL), -ECHILD);
    EXPECT(tp_wait_all(pool, &id, 1, 0, NULL), -ECHILD);
    EXPECT(tp_wait_first_ok(pool, &id, 1, 0, NULL, NULL), -ECHILD);
    EXPECT(tp_next(pool, 0, &other, NULL), -ECHILD);
    EXPECT(tp_poll_fd(pool, &(int){0}), -ECHILD);
    EXPECT(tp_cancel(pool, id), -ECHILD);
    EXPECT(tp_get_stats(pool, &stats), -ECHILD);
    EXPECT(tp_get_settings(pool, SETTINGS()), -ECHILD);
    EXPECT(tp_set_settings(pool, SETTINGS()), -ECHILD);
    EXPECT(tp_prestart(pool, 1, NULL), -ECHILD);
    EXPECT(tp_shutdown(pool), -ECHILD);
    EXPECT(tp_shutdown_now(pool, NULL, NULL), -ECHILD);
    EXPECT(tp_await_termination(pool, 0), -ECHILD);
    EXPECT_CAUSE("forked");
    tp_release(pool, id);
}

START_TEST(a_forked_child_can_do_nothing_with_the_handle)
{
    tp_pool *pool = start_pool("-j 1");
    tp_id ended = submit_text(pool, "echo", "parent"), running = occupy_worker(pool, "gate");
    tp_id queued = submit_text(pool, "echo", "later"), next;
    pid_t child = check_fork();
    if (child == 0) {
        expect_every_call_to_fail(pool, ended);
        expect_every_call_to_fail(pool, running);
        expect_every_call_to_fail(pool, queued);
        tp_close(pool);
        EXPECT(tp_open(NULL, &pool), 0);
        _exit(EXIT_SUCCESS);
    }
    expect_child_passes(child);
    ck_assert_uint_eq(stats_of(pool).slots_used, 3);
    EXPECT(tp_next(pool, 0, &next, NULL), 0);
    ck_assert_uint_eq(next, ended);
    open_gate("gate");
    EXPECT_REPLY(pool, ended, "parent");
    EXPECT_OUTCOME(pool, running, TP_OK);
    EXPECT_REPLY(pool, queued, "later");
    tp_close(pool);
}
END_TEST

HANDLER(fork_and_return)
{
    int status = 0;
    pid_t child = fork();
    if (child == 0)
        return 7;
    waitpid(child, &status, 0);
    return status == W_EXITCODE(7, 0) ? tp_reply(task, "parent", 6) : 1;
}

HANDLER(hang)
{
    return pause();
}

static int init(tp_module *module)
{
    return tp_register(module, "fork", fork_and_return, NULL) || tp_register(module, "hang", hang, NULL);
}

START_TEST(a_handlers_child_ends_when_it_returns_under_caller_runs_too)
{
    tp_pool *pool;
    const uint32_t given = TP_SET_CORE | TP_SET_MAX | TP_SET_QUEUE | TP_SET_POLICY;
    EXPECT(tp_start(NULL, SETTINGS(.given = given, .core = 1, .max = 1, .policy = TP_POLICY_CALLER_RUNS),
                    init, &pool),
           0);
    submit_text(pool, "hang", "");
    EXPECT_REPLY(pool, submit_text(pool, "fork", ""), "parent");
    tp_close(pool);
}
END_TEST

static void close_standard_fds(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
}

static void expect_none_of_ours(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        ck_assert(fcntl(fd, F_GETFL) < 0 || fcntl(fd, F_GETFL) & O_PATH);
        ck_assert(write(fd, "a daemon's warning", 18) < 0 && errno == EBADF);
    }
}

START_TEST(no_descriptor_of_ours_is_below_3)
{
    tp_pool *pool = _i ? NULL : start_pool("-j 1");
    tp_close(pool);
    close_standard_fds();
    EXPECT(_i ? tp_start(NULL, NULL, init, &pool) : tp_open(NULL, &pool), 0);
    expect_none_of_ours();

    /* As a daemon does that opens its pool first. */
    int fd;
    close_standard_fds();
    EXPECT(tp_poll_fd(pool, &fd), 0);
    expect_none_of_ours();
    EXPECT_OUTCOME(pool, submit_text(pool, _i ? "fork" : "echo", ""), TP_OK);
    tp_close(pool);
}
END_TEST

static size_t hoard(tp_pool *pool)
{
    size_t count = 0;
    while (tp_submit(pool, "echo", NULL, 0, OPTIONS(.flags = TP_BLOCK), &(tp_id){0}) == 0)
        count++;
    return count;
}

START_TEST(hoarders_leave_slots_to_smaller_clients)
{
    enum { HOARDERS = 3, SOME = 4096, FEW = 16 };
    tp_pool *pool = start_pool("-j 1 --queue 500000"), *hoarders[HOARDERS];
    for (int i = 0; i < HOARDERS; i++) {
        EXPECT(tp_open(NULL, &hoarders[i]), 0);
        ck_assert_uint_ge(hoard(hoarders[i]), SOME);
    }
    tp_pool *smaller[16];
    size_t opened = 0;
    do
        EXPECT(tp_open(NULL, &smaller[opened]), 0);
    while (hoard(smaller[opened++]) > FEW + 1);
    ck_assert_uint_ge(opened, 10);

    tp_id id = submit_text(pool, "echo", "last"), next;
    EXPECT(tp_next(pool, PATIENCE_MS, &next, NULL), 0);
    ck_assert_uint_eq(next, id);
    while (opened)
        tp_close(smaller[--opened]);
    for (int i = 0; i < HOARDERS; i++)
        tp_close(hoarders[i]);
    AWAIT(stats_of(pool).slots_used == 1);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, a_forked_child_can_do_nothing_with_the_handle);
    tcase_add_test(tests, a_handlers_child_ends_when_it_returns_under_caller_runs_too);
    tcase_add_loop_test(tests, no_descriptor_of_ours_is_below_3, 0, 2);
    tcase_add_test(tests, hoarders_leave_slots_to_smaller_clients);
}

int main(void)
{
    return run_suite("careless", add);
}
