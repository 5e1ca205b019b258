/* Descriptors running out, in the supervisor, the keeper and a client. */
#include "hardship/victims.h"

#include "control/home.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>

enum { LIMIT = 100 };

static tp_pool *start_short_of_descriptors(void)
{
    tp_pool *pool;
    ck_assert_int_eq(shell("ulimit -n %d && tpctl start -j 2 --module '%s'", LIMIT, MODULE("handlers")), 0);
    ck_assert_int_eq(tp_open(NULL, &pool), 0);
    return pool;
}

static void expect_full_service_and_stop(tp_pool *pool)
{
    expect_service(pool);
    ck_assert_int_eq(await_result(pool, submit_text(pool, "abort", "")).outcome, TP_CRASHED);
    ck_assert_int_eq(
        shell("tpctl wait --timeout 30 \"$(tpctl submit echo hello)\" && test $(tpctl logs 1) = hello"), 0);
    ck_assert_int_eq(shell("tpctl status >/dev/null && tpctl stop --timeout 30"), 0);
    tp_close(pool);
}

START_TEST(a_supervisor_out_of_descriptors_refuses_handles_and_serves_those_it_has)
{
    tp_pool *pool = start_short_of_descriptors(), *handles[LIMIT];
    int count = 0, rc = 0;
    while (count < LIMIT && (rc = tp_open(NULL, &handles[count])) == 0)
        count++;
    ck_assert_int_eq(rc, -EMFILE);
    ck_assert_ptr_nonnull(strstr(tp_last_error(), "run out of descriptors"));
    tp_close(handles[count - 1]);
    AWAIT(tp_open(NULL, &handles[count - 1]) == 0);
    ck_assert_int_eq(shell("kill -KILL $(pgrep --parent %d --exact tpool-keeper)", supervisor_pid()), 0);
    expect_full_service_and_stop(pool);
    while (count--)
        tp_close(handles[count]);
}
END_TEST

START_TEST(silent_connections_cannot_shut_others_out)
{
    tp_pool *pool = start_short_of_descriptors(), *second;
    for (int i = 0; i < 2 * LIMIT; i++) {
        connect_to_pool(TP_SUPERVISOR_SOCKET);
        connect_to_pool(KEEPER_SOCKET);
    }
    AWAIT(tp_open(NULL, &second) == 0);
    tp_close(second);
    expect_full_service_and_stop(pool);
}
END_TEST

START_TEST(connections_that_linger_after_an_answer_cannot_shut_others_out)
{
    tp_pool *pool = start_short_of_descriptors();
    for (int i = 0; i < 2 * LIMIT; i++)
        ck_assert_int_eq(tp_ask(connect_to_pool(TP_SUPERVISOR_SOCKET),
                                (struct tp_request){.verb = TP_ASK_PRESTART}, &(struct tp_answer){0}),
                         0);
    expect_full_service_and_stop(pool);
}
END_TEST

START_TEST(more_waits_than_the_keeper_has_descriptors_all_get_their_answer)
{
    tp_pool *pool = start_short_of_descriptors();
    ck_assert_int_eq(shell("tpctl submit sh -c 'until [ -e gate ]; do sleep 0.1; done' >/dev/null &&"
                           "for i in $(seq %d); do (tpctl wait 1 2>>errors; echo $? >>exits) & done",
                           LIMIT + 10),
                     0);
    AWAIT(shell("test $(ls /proc/$(pgrep --parent %d --exact tpool-keeper)/fd | wc -l) -ge %d",
                supervisor_pid(), LIMIT - 25) == 0);
    ck_assert_int_eq(shell("tpctl wait --timeout 30 \"$(tpctl submit true)\""), 0);
    open_gate("gate");
    AWAIT(shell("test -e exits && test $(wc -l <exits) = %d", LIMIT + 10) == 0);
    ck_assert_msg(shell("diff /dev/null errors && test $(sort -u exits) = 0") == 0, "some waits failed");
    ck_assert_uint_eq(pool_status()->repairs[TP_REPAIR_COMPANION_RESTART], 0);
    tp_close(pool);
}
END_TEST

/* Lets this process open that many more. */
static void leave_descriptors(int spare)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    int lowest = dup(STDERR_FILENO);
    close(lowest);
    limit.rlim_cur = (rlim_t)lowest + (rlim_t)spare;
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

START_TEST(a_client_out_of_descriptors_is_told_and_leaks_nothing)
{
    tp_pool *pool = start_pool("-j 1"), *second;
    int rc, spare = 0, lowest = dup(STDERR_FILENO);
    close(lowest);
    for (; leave_descriptors(spare), (rc = tp_open(NULL, &second)) < 0; spare++) {
        ck_assert_int_eq(rc, -EMFILE);
        ck_assert_ptr_nonnull(strcasestr(tp_last_error(), "too many open files"));
    }
    ck_assert_int_gt(spare, 0);
    tp_close(second);
    leave_descriptors(LIMIT);
    ck_assert_int_eq(dup(STDERR_FILENO), lowest);
    AWAIT(pool_status()->handles == 1);
    tp_close(pool);
}
END_TEST

START_TEST(an_open_handle_works_with_no_descriptor_to_spare)
{
    tp_id ids[50];
    tp_pool *pool = start_pool("-j 1 --queue 1");
    leave_descriptors(0);
    for (unsigned i = 0; i < COUNT(ids); i++)
        ids[i] = submit_pattern(pool, 100000, i);
    for (unsigned i = 0; i < COUNT(ids); i++)
        expect_pattern(await_result(pool, ids[i]), 100000, i);
    ck_assert_int_eq(tp_poll_fd(pool, &(int){0}), -EMFILE);
    leave_descriptors(LIMIT);
    ck_assert_int_eq(tp_next(pool, PATIENCE_MS, ids, NULL), 0);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, a_supervisor_out_of_descriptors_refuses_handles_and_serves_those_it_has);
    tcase_add_test(tests, silent_connections_cannot_shut_others_out);
    tcase_add_test(tests, connections_that_linger_after_an_answer_cannot_shut_others_out);
    tcase_add_test(tests, more_waits_than_the_keeper_has_descriptors_all_get_their_answer);
    tcase_add_test(tests, a_client_out_of_descriptors_is_told_and_leaks_nothing);
    tcase_add_test(tests, an_open_handle_works_with_no_descriptor_to_spare);
}

int main(void)
{
    return run_suite("descriptors", add);
}
