/* SIGKILL for a worker, a client and the supervisor, as programs that use the library see it. */
#include "hardship/victims.h"

#include "client/pool.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>

enum { LARGE = 4 << 20 };

static const char *const queues[] = {"-j 2 --prestart --queue 100", "-j 2 --prestart --queue 0"};

START_TEST(a_killed_idle_worker_is_replaced_and_costs_no_task)
{
    tp_pool *pool = start_pool(queues[_i]);
    for (uint64_t round = 1; round <= 5; round++) {
        ck_assert_int_eq(kill(await_idle_workers(2), SIGKILL), 0);
        AWAIT(pool_status()->replaced == round);
        expect_service(pool);
    }
    await_idle_workers(2);
    ck_assert_uint_eq(stats_of(pool).crashed, 0);
    ck_assert_uint_eq(stats_of(pool).completed, 5);
    tp_close(pool);
}
END_TEST

START_TEST(a_killed_busy_worker_costs_only_its_task_which_is_not_run_again)
{
    tp_pool *pool = start_pool(queues[_i]);
    await_idle_workers(2);
    tp_id doomed = submit_gate(pool, "doomed"), spared = submit_gate(pool, "spared");
    await_gate_started("spared");
    ck_assert_int_eq(kill(await_gate_started("doomed"), SIGKILL), 0);

    tp_result result = await_result(pool, doomed);
    ck_assert_int_eq(result.outcome, TP_CRASHED);
    ck_assert_int_eq(result.signal, SIGKILL);
    ck_assert_uint_eq(stats_of(pool).workers, 2);
    expect_service(pool);
    open_gate("spared");
    ck_assert_int_eq(await_result(pool, spared).outcome, TP_OK);
    ck_assert_int_eq(shell("tpctl stop && test $(wc -l <doomed.started) = 1"), 0);
    tp_close(pool);
}
END_TEST

/* It dies with a result, a draft, a running task, a queued one, and one that nobody waits for. */
static void own_one_of_each(tp_pool *pool)
{
    void *draft;
    await_result(pool, submit_pattern(pool, LARGE, 1));
    ck_assert_int_eq(tp_input_buffer(pool, LARGE, &draft, &(tp_id){0}), 0);
    tp_id running = submit_text(pool, "hang", "");
    AWAIT(stats_of(pool).active == 1);
    submit_pattern(pool, LARGE, 2);
    submit_text(pool, "sign", "abandoned");
    ck_assert_int_eq(tp_submit(pool, "sign", "detached", 8, NULL, NULL), 0);
    open_gate("ready");
    await_result(pool, running);
}

static blkcnt_t arena_bytes(const tp_pool *pool)
{
    struct stat arena;
    ck_assert_int_eq(fstat(pool->shm.fds[TP_FD_ARENA], &arena), 0);
    return arena.st_blocks * 512;
}

START_TEST(a_killed_client_gives_everything_back_and_its_detached_task_runs)
{
    tp_pool *pool = start_pool(WITH_HAZARDS "-j 1");
    pid_t client = start_client(own_one_of_each);
    AWAIT(access("ready", F_OK) == 0);
    ck_assert_uint_eq(stats_of(pool).slots_used, 6);
    ck_assert_int_ge(arena_bytes(pool), 3L * LARGE);
    kill_child(client);

    AWAIT(stats_of(pool).slots_used == 0);
    ck_assert_int_eq(shell("test \"$(cut -d' ' -f1 ledger)\" = detached"), 0);
    AWAIT(arena_bytes(pool) < LARGE);
    ck_assert_uint_eq(stats_of(pool).crashed, 0);
    tp_close(pool);
}
END_TEST

/* It asserts nothing, since a kill could tear libcheck's record of that. To return is to fail. */
static void submit_for_ever(tp_pool *pool)
{
    static const char input[100000];
    const tp_task_options options = {.size = sizeof options, .flags = TP_BLOCK};
    tp_id kept, dropped;
    for (size_t round = 0;; round++) {
        if (tp_submit(pool, "echo", input, 1 + round * 7919 % sizeof input, &options, &kept) < 0 ||
            tp_submit(pool, "echo", input, 8, &options, &dropped) < 0)
            return;
        tp_cancel(pool, dropped);
        tp_release(pool, dropped);
        if (tp_wait(pool, kept, PATIENCE_MS, NULL) < 0)
            return;
        tp_release(pool, kept);
    }
}

START_TEST(clients_killed_in_mid_stream_leak_no_slot)
{
    tp_pool *pool = start_pool(queues[_i]);
    for (uint64_t round = 0; round < 30; round++) {
        uint64_t enough = stats_of(pool).completed + round;
        pid_t client = start_client(submit_for_ever);
        AWAIT(stats_of(pool).completed > enough);
        kill_child(client);
    }
    AWAIT(stats_of(pool).slots_used == 0);
    ck_assert_uint_eq(pool_status()->handles, 1);
    expect_service(pool);
    tp_close(pool);
}
END_TEST

/* Each of these waits in its own way, and checks what it is told. */

static void wait_by_id(tp_pool *pool)
{
    ck_assert_int_eq(await_result(pool, submit_text(pool, "echo", "")).outcome, TP_LOST);
}

static void wait_for_all(tp_pool *pool)
{
    tp_result result;
    ck_assert_int_eq(tp_wait_all(pool, &(tp_id){submit_text(pool, "echo", "")}, 1, -1, &result), 0);
    ck_assert_int_eq(result.outcome, TP_LOST);
}

static void wait_for_first(tp_pool *pool)
{
    tp_result result;
    ck_assert_int_eq(tp_wait_first_ok(pool, &(tp_id){submit_text(pool, "echo", "")}, 1, -1, NULL, &result),
                     0);
    ck_assert_int_eq(result.outcome, TP_LOST);
}

static void expect_lost_then_end(tp_pool *pool, int timeout_ms)
{
    tp_id id;
    tp_result result;
    ck_assert_int_eq(tp_next(pool, timeout_ms, &id, &result), 0);
    ck_assert_int_eq(result.outcome, TP_LOST);
    ck_assert_int_eq(tp_next(pool, timeout_ms, &id, &result), -EPIPE);
}

static void wait_for_next(tp_pool *pool)
{
    submit_text(pool, "echo", "");
    expect_lost_then_end(pool, -1);
}

static void wait_in_poll(tp_pool *pool)
{
    struct pollfd feed = {.events = POLLIN};
    ck_assert_int_eq(tp_poll_fd(pool, &feed.fd), 0);
    submit_text(pool, "echo", "");
    ck_assert_int_eq(poll(&feed, 1, -1), 1);
    expect_lost_then_end(pool, 0);
}

static void wait_for_room(tp_pool *pool)
{
    tp_task_options options = {.size = sizeof options, .flags = TP_BLOCK};
    ck_assert_int_eq(tp_submit(pool, "echo", "", 0, &options, &(tp_id){0}), -EPIPE);
}

static void wait_for_termination(tp_pool *pool)
{
    open_gate("awaiting");
    ck_assert_int_eq(tp_await_termination(pool, -1), -EPIPE);
}

START_TEST(every_kind_of_waiter_hears_of_a_killed_supervisor)
{
    static void (*const waiters[])(tp_pool *) = {wait_by_id,    wait_for_all, wait_for_first,
                                                 wait_for_next, wait_in_poll, wait_for_room};
    pid_t clients[COUNT(waiters) + 1];
    tp_pool *pool = start_pool("-j 1 --queue 5");
    tp_id running = submit_gate(pool, "never");
    await_gate_started("never");
    for (uint32_t i = 0; i < COUNT(waiters); i++) {
        clients[i] = start_client(waiters[i]);
        AWAIT(stats_of(pool).slots_used == i + 2 && stats_of(pool).queued == MIN(i + 1, 5));
    }
    clients[COUNT(waiters)] = start_client(wait_for_termination);
    AWAIT(access("awaiting", F_OK) == 0);

    ck_assert_int_eq(kill(supervisor_pid(), SIGKILL), 0);
    ck_assert_int_eq(await_result(pool, running).outcome, TP_LOST);
    for (int i = 0; i < COUNT(clients); i++)
        expect_success_of(clients[i]);
    ck_assert_int_eq(tp_submit(pool, "echo", "", 0, NULL, NULL), -EPIPE);
    tp_close(pool);
}
END_TEST

START_TEST(results_outlive_the_supervisor_and_the_next_pool)
{
    tp_pool *pool = start_pool("-j 1");
    tp_id unread = submit_pattern(pool, LARGE, 1), small = submit_pattern(pool, 8, 2);
    tp_result in_hand = await_result(pool, submit_pattern(pool, LARGE, 3));
    pid_t supervisor = supervisor_pid();
    ck_assert_int_eq(kill(supervisor, SIGKILL), 0);

    tp_pool *next = start_pool("-j 1");
    ck_assert_int_ne(supervisor_pid(), supervisor);
    expect_pattern(await_result(next, submit_pattern(next, LARGE, 4)), LARGE, 4);
    expect_pattern(await_result(pool, unread), LARGE, 1);
    expect_pattern(await_result(pool, small), 8, 2);
    expect_pattern(in_hand, LARGE, 3);
    tp_close(pool);
    tp_close(next);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, a_killed_idle_worker_is_replaced_and_costs_no_task, 0, COUNT(queues));
    tcase_add_loop_test(tests, a_killed_busy_worker_costs_only_its_task_which_is_not_run_again, 0,
                        COUNT(queues));
    tcase_add_test(tests, a_killed_client_gives_everything_back_and_its_detached_task_runs);
    tcase_add_loop_test(tests, clients_killed_in_mid_stream_leak_no_slot, 0, COUNT(queues));
    tcase_add_test(tests, every_kind_of_waiter_hears_of_a_killed_supervisor);
    tcase_add_test(tests, results_outlive_the_supervisor_and_the_next_pool);
}

int main(void)
{
    return run_suite("kills", add);
}
