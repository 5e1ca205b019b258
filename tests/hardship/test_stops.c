/* A worker or client that is stopped holds up nobody else, and carries on when it is continued. */
#include "hardship/victims.h"

#include <errno.h>
#include <sys/prctl.h>

/* A loop test's index is a freezer and a queue. */
enum { CASES = 2 * FREEZERS };

static enum freezer freezer_of(int index)
{
    return (enum freezer)(index % FREEZERS);
}

static tp_pool *start_two_workers(int index)
{
    /* Workers become this process's descendants, which are all that Yama lets it trace. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    tp_pool *pool = start_pool(index / FREEZERS ? WITH_HAZARDS "-j 2 --prestart --queue 0"
                                                : WITH_HAZARDS "-j 2 --prestart --queue 100");
    await_idle_workers(2);
    return pool;
}

START_TEST(tasks_and_jobs_go_round_a_stopped_idle_worker)
{
    tp_pool *pool = start_two_workers(_i);
    pid_t worker = await_idle_workers(2);
    freeze(worker, freezer_of(_i));
    /* So many that they cannot each be waiting for a time slice to end. */
    uint64_t deadline = tp_deadline(PATIENCE_MS);
    for (int i = 0; i < 300; i++) {
        expect_service(pool);
        ck_assert_msg(tp_now() < deadline, "every task is held up");
    }
    ck_assert_int_eq(shell("tpctl wait --timeout 30 \"$(tpctl submit true)\""), 0);
    ck_assert_int_eq(tp_submit(pool, "sign", "detached", 8,
                               &(tp_task_options){.size = sizeof(tp_task_options), .flags = TP_BLOCK}, NULL),
                     0);
    AWAIT(access("ledger", F_OK) == 0);

    thaw(worker, freezer_of(_i));
    await_idle_workers(2);
    AWAIT(!pool_status()->workers[0].stopped);
    /* It takes no hand-off until it has had a processor. */
    ck_assert_int_eq(shell("tpctl set --policy block"), 0);
    submit_gate(pool, "one");
    submit_gate(pool, "other");
    ck_assert(await_gate_started("one") == worker || await_gate_started("other") == worker);
    ck_assert_uint_eq(stats_of(pool).crashed, 0);
    tp_close(pool);
}
END_TEST

START_TEST(a_job_is_the_first_to_meet_a_stopped_idle_worker)
{
    tp_pool *pool = start_two_workers(_i);
    pid_t worker = await_idle_workers(2);
    freeze(worker, freezer_of(_i));
    ck_assert_int_eq(shell("tpctl wait --timeout 30 \"$(tpctl submit true)\""), 0);
    thaw(worker, freezer_of(_i));
    tp_close(pool);
}
END_TEST

START_TEST(a_stopped_busy_worker_holds_up_only_its_task)
{
    tp_pool *pool = start_two_workers(_i);
    tp_id held = submit_gate(pool, "gate");
    pid_t worker = await_gate_started("gate");
    freeze(worker, freezer_of(_i));
    open_gate("gate");
    for (int i = 0; i < 100; i++)
        expect_service(pool);
    ck_assert_int_eq(tp_wait(pool, held, 0, NULL), -ETIMEDOUT);
    thaw(worker, freezer_of(_i));
    ck_assert_int_eq(await_result(pool, held).outcome, TP_OK);
    tp_close(pool);
}
END_TEST

START_TEST(a_stopped_worker_escapes_neither_cancel_nor_stop)
{
    tp_pool *pool = start_pool("-j 2 --prestart --grace 50ms");
    await_idle_workers(2);
    tp_id held = submit_gate(pool, "never");
    freeze(await_gate_started("never"), BY_SIGSTOP);
    ck_assert_int_eq(tp_cancel(pool, held), 0);
    ck_assert_int_eq(await_result(pool, held).outcome, TP_CANCELLED);

    pid_t idle = await_idle_workers(2);
    freeze(idle, BY_SIGSTOP);
    ck_assert_int_eq(shell("tpctl stop --timeout 30"), 0);
    ck_assert(is_gone(idle));
    tp_close(pool);
}
END_TEST

static void wait_for_two_answers(tp_pool *pool)
{
    tp_id large = submit_pattern(pool, 1 << 20, 5);
    AWAIT(stats_of(pool).completed == 1);
    tp_result result;
    ck_assert_int_eq(tp_wait(pool, submit_gate(pool, "gate"), -1, &result), 0);
    ck_assert_int_eq(result.outcome, TP_OK);
    expect_pattern(await_result(pool, large), 1 << 20, 5);
}

START_TEST(stop_does_not_wait_for_a_stopped_client_which_gets_its_answers_later)
{
    tp_pool *pool = start_two_workers(_i);
    pid_t client = start_client(wait_for_two_answers);
    await_gate_started("gate");
    freeze(client, freezer_of(_i));
    open_gate("gate");
    for (int i = 0; i < 100; i++)
        expect_service(pool);
    ck_assert_int_eq(shell("tpctl stop --timeout 30"), 0);
    thaw(client, freezer_of(_i));
    expect_success_of(client);
    tp_close(pool);
}
END_TEST

START_TEST(a_stopped_client_that_waits_for_room_does_not_keep_it)
{
    tp_pool *pool = start_two_workers(FREEZERS);
    submit_gate(pool, "gate");
    submit_gate(pool, "gate");
    pid_t first = start_client(expect_service);
    AWAIT(stats_of(pool).slots_used == 3 && shell("grep -q '^State:.S' /proc/%d/status", first) == 0);
    freeze(first, freezer_of(_i));
    pid_t second = start_client(expect_service);
    AWAIT(stats_of(pool).slots_used == 4);
    open_gate("gate");
    expect_success_of(second);
    thaw(first, freezer_of(_i));
    expect_success_of(first);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, tasks_and_jobs_go_round_a_stopped_idle_worker, 0, CASES);
    tcase_add_loop_test(tests, a_job_is_the_first_to_meet_a_stopped_idle_worker, 0, CASES);
    tcase_add_loop_test(tests, a_stopped_busy_worker_holds_up_only_its_task, 0, CASES);
    tcase_add_test(tests, a_stopped_worker_escapes_neither_cancel_nor_stop);
    tcase_add_loop_test(tests, stop_does_not_wait_for_a_stopped_client_which_gets_its_answers_later, 0,
                        CASES);
    tcase_add_loop_test(tests, a_stopped_client_that_waits_for_room_does_not_keep_it, 0, FREEZERS);
}

int main(void)
{
    return run_suite("stops", add);
}
