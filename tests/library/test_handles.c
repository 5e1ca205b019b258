/* Opening, sharing and closing handles, and what becomes of their tasks. */
#include "library/fixtures.h"

#include "control/home.h"
#include "control/protocol.h"
#include "os/process.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

START_TEST(open_finds_a_pool_by_its_name_or_the_environment)
{
    tp_pool *pool = (tp_pool *)&pool;
    EXPECT(shell("tpctl -p thumbs start"), 0);
    EXPECT(tp_open(NULL, &pool), -ENOENT);
    EXPECT_CAUSE("\"default\" is not running");
    ck_assert_ptr_null(pool);
    EXPECT(tp_open("thumbs", &pool), 0);
    tp_close(pool);
    setenv("TPOOL_NAME", "thumbs", 1);
    EXPECT(tp_open(NULL, &pool), 0);
    tp_close(pool);
    EXPECT(shell("tpctl stop"), 0);
    EXPECT(tp_open(NULL, &pool), -ENOENT);
    EXPECT(tp_open(NULL, NULL), -EINVAL);
    tp_close(NULL);
}
END_TEST

START_TEST(open_refuses_a_bad_name)
{
    tp_pool *pool;
    char longest[66] = "";
    const char *bad[] = {"", ".hidden", "-dash", "a/b", "..", "a b", "caf\xc3\xa9", memset(longest, 'n', 65)};
    for (size_t i = 0; i < COUNT(bad); i++) {
        EXPECT(tp_open(bad[i], &pool), -EINVAL);
        EXPECT_CAUSE("name");
    }
    EXPECT(tp_open(longest + 1, &pool), -ENOENT);
}
END_TEST

START_TEST(open_is_denied_a_pool_that_the_user_may_not_enter)
{
    enum { NOBODY = 65534 };
    tp_pool *pool;
    bool is_root = geteuid() == 0;
    int home = open(".", O_RDONLY | O_CLOEXEC);
    EXPECT(shell("tpctl start"), 0);
    EXPECT(is_root ? seteuid(NOBODY) : fchmod(home, 0), 0);
    int rc = tp_open(NULL, &pool);
    EXPECT(is_root ? seteuid(0) : fchmod(home, 0700), 0);
    EXPECT(rc, -EACCES);
}
END_TEST

/* Passes one request on to the real supervisor as if it came from the next release. */
static void relay_as_next_release(int listener)
{
    char reply[sizeof(struct tp_reply) + TP_CAUSE_BYTES];
    struct tp_request request;
    int supervisor = tp_connect(tp_open_pool_dir("default", false), TP_SUPERVISOR_SOCKET, SOCK_SEQPACKET);
    int client;
    AWAIT((client = accept(listener, NULL, NULL)) >= 0);
    EXPECT(recv(client, &request, sizeof request, 0), sizeof request);
    request.argument++;
    EXPECT(send(supervisor, &request, sizeof request, 0), sizeof request);
    ssize_t length = recv(supervisor, reply, sizeof reply, 0);
    EXPECT(send(client, reply, length, 0), length);
}

START_TEST(open_refuses_a_pool_of_another_layout)
{
    tp_pool *pool;
    EXPECT(shell("tpctl start"), 0);
    int listener = tp_listen(tp_open_pool_dir("relay", true), TP_SUPERVISOR_SOCKET, SOCK_SEQPACKET);
    pid_t relay = check_fork();
    if (relay == 0) {
        relay_as_next_release(listener);
        _exit(EXIT_SUCCESS);
    }
    EXPECT(tp_open("relay", &pool), -EPROTO);
    EXPECT_CAUSE("release");
    expect_child_passes(relay);
}
END_TEST

static size_t open_descriptors(void)
{
    struct tp_numbers fds = {0};
    tp_list_fds(&fds);
    size_t count = fds.count;
    tp_numbers_free(&fds);
    return count;
}

START_TEST(open_leaks_nothing_wherever_descriptors_run_out)
{
    struct rlimit usual;
    tp_pool *pool = NULL;
    EXPECT(shell("tpctl start"), 0);
    getrlimit(RLIMIT_NOFILE, &usual);
    size_t before = open_descriptors();
    for (rlim_t limit = before; !pool; limit++) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, usual.rlim_max});
        int rc = tp_open(NULL, &pool);
        setrlimit(RLIMIT_NOFILE, &usual);
        EXPECT(rc, pool ? 0 : -EMFILE);
        tp_close(pool);
        ck_assert_uint_eq(open_descriptors(), before);
    }
}
END_TEST

/* In a child, since one process may not be allowed the descriptors for them all. */
static pid_t hold_handles(int count)
{
    pid_t child = check_fork();
    if (child != 0) {
        int status;
        EXPECT(waitpid(child, &status, WUNTRACED), child);
        ck_assert(WIFSTOPPED(status));
        return child;
    }
    for (tp_pool *pool; count-- > 0;)
        EXPECT(tp_open(NULL, &pool), 0);
    raise(SIGSTOP);
    _exit(EXIT_SUCCESS);
}

START_TEST(status_and_stop_work_with_a_thousand_handles_open)
{
    pid_t holders[10];
    tp_pool *pool = start_pool("-j 1"), *extra;
    for (size_t i = 0; i < COUNT(holders); i++)
        holders[i] = hold_handles(i == 0 ? 99 : 100);
    EXPECT(tp_open(NULL, &extra), -EMFILE);
    EXPECT_CAUSE("1000 open handles");
    EXPECT_REPLY(pool, submit_text(pool, "echo", "served"), "served");

    tp_close(pool);
    AWAIT(tp_open(NULL, &pool) == 0);
    EXPECT(tp_open(NULL, &extra), -EMFILE);
    EXPECT(shell("tpctl status | grep -q RUNNING && tpctl stop"), 0);
    EXPECT(tp_await_termination(pool, 0), 0);
    for (size_t i = 0; i < COUNT(holders); i++) {
        kill(holders[i], SIGCONT);
        expect_child_passes(holders[i]);
    }
    tp_close(pool);
}
END_TEST

enum { THREADS = 8, BURSTS = 100, BURST = 50 };

/* Returns the first wrong reply's input, or NULL. Every other input is too long for its slot. */
static void *echo_in_bursts(void *pool)
{
    char inputs[BURST][64];
    tp_id ids[BURST];
    tp_result result;
    for (int burst = 0; burst < BURSTS; burst++) {
        for (int i = 0; i < BURST; i++) {
            snprintf(inputs[i], sizeof inputs[i], "%*d %d %d", i % 2 * 40, gettid(), burst, i);
            if (tp_submit(pool, "echo", inputs[i], strlen(inputs[i]) + 1, NULL, &ids[i]) < 0)
                return strdup(inputs[i]);
        }
        for (int i = 0; i < BURST; i++) {
            if (tp_wait(pool, ids[i], PATIENCE_MS, &result) < 0 || !result.len ||
                strcmp(result.data, inputs[i]) != 0)
                return strdup(inputs[i]);
            tp_release(pool, ids[i]);
        }
    }
    return NULL;
}

START_TEST(threads_that_share_a_handle_get_their_own_replies)
{
    pthread_t threads[THREADS];
    tp_pool *pool = start_pool(_i ? "-j 3 --queue 16 --policy block" : "-j 3");
    for (int i = 0; i < THREADS; i++)
        EXPECT(pthread_create(&threads[i], NULL, echo_in_bursts, pool), 0);
    for (int i = 0; i < THREADS; i++) {
        void *wrong;
        pthread_join(threads[i], &wrong);
        ck_assert_pstr_eq(wrong, NULL);
    }
    ck_assert_uint_eq(stats_of(pool).completed, (uint64_t)THREADS * BURSTS * BURST);
    ck_assert_uint_eq(stats_of(pool).slots_used, 0);
    tp_close(pool);
}
END_TEST

START_TEST(closing_or_dying_ends_only_the_tasks_that_somebody_waits_for)
{
    tp_pool *pool = start_pool("-j 1 --grace 1h");
    pid_t child = check_fork();
    if (child == 0) {
        tp_pool *own;
        char detached[PATH_MAX];
        EXPECT(tp_open(NULL, &own), 0);
        start_alone(own, "hang");
        submit_gate(own, "awaited");
        tp_release(own, submit_gate(own, "released"));
        snprintf(detached, sizeof detached, "%s/detached", getenv("TPOOL_HOME"));
        EXPECT(tp_submit(own, "gate", detached, strlen(detached), NULL, NULL), 0);
        if (_i)
            tp_close(own);
        _exit(EXIT_SUCCESS);
    }
    expect_child_passes(child);
    await_gate_started("released");
    open_gate("released");
    await_gate_started("detached");
    open_gate("detached");
    AWAIT(stats_of(pool).slots_used == 0);
    ck_assert_uint_eq(stats_of(pool).completed, 3);
    EXPECT(access("awaited.started", F_OK), -1);
    tp_close(pool);
}
END_TEST

static void *fail_differently(void *unused)
{
    tp_open("-bad", &(tp_pool *){NULL});
    return unused;
}

START_TEST(each_thread_has_its_own_last_error)
{
    pthread_t thread;
    ck_assert_ptr_nonnull(tp_last_error());
    EXPECT(tp_open("absent", &(tp_pool *){NULL}), -ENOENT);
    EXPECT(pthread_create(&thread, NULL, fail_differently, NULL), 0);
    pthread_join(thread, NULL);
    EXPECT_CAUSE("absent");
}
END_TEST

START_TEST(a_null_handle_is_an_error_and_not_a_crash)
{
    tp_id id = 1;
    EXPECT(tp_submit(NULL, "echo", "", 0, NULL, &id), -EINVAL);
    EXPECT(tp_submit_batch(NULL, "echo", NULL, 0, NULL, NULL, NULL), -EINVAL);
    EXPECT(tp_input_buffer(NULL, 1, &(void *){NULL}, &id), -EINVAL);
    EXPECT(tp_submit_buffer(NULL, "echo", id, 0, NULL), -EINVAL);
    EXPECT(tp_wait(NULL, id, 0, NULL), -EINVAL);
    EXPECT(tp_wait_all(NULL, &id, 1, 0, NULL), -EINVAL);
    EXPECT(tp_wait_first_ok(NULL, &id, 1, 0, NULL, NULL), -EINVAL);
    EXPECT(tp_next(NULL, 0, &id, NULL), -EINVAL);
    EXPECT(tp_poll_fd(NULL, &(int){0}), -EINVAL);
    EXPECT(tp_cancel(NULL, id), -EINVAL);
    tp_release(NULL, id);
    EXPECT(tp_get_settings(NULL, SETTINGS()), -EINVAL);
    EXPECT(tp_set_settings(NULL, SETTINGS()), -EINVAL);
    EXPECT(tp_prestart(NULL, 1, NULL), -EINVAL);
    EXPECT(tp_get_stats(NULL, &(tp_stats){.size = sizeof(tp_stats)}), -EINVAL);
    EXPECT(tp_shutdown(NULL), -EINVAL);
    EXPECT(tp_shutdown_now(NULL, NULL, NULL), -EINVAL);
    EXPECT(tp_await_termination(NULL, 0), -EINVAL);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, open_finds_a_pool_by_its_name_or_the_environment);
    tcase_add_test(tests, open_refuses_a_bad_name);
    tcase_add_test(tests, open_is_denied_a_pool_that_the_user_may_not_enter);
    tcase_add_test(tests, open_refuses_a_pool_of_another_layout);
    tcase_add_test(tests, open_leaks_nothing_wherever_descriptors_run_out);
    tcase_add_test(tests, status_and_stop_work_with_a_thousand_handles_open);
    tcase_add_loop_test(tests, threads_that_share_a_handle_get_their_own_replies, 0, 2);
    tcase_add_loop_test(tests, closing_or_dying_ends_only_the_tasks_that_somebody_waits_for, 0, 2);
    tcase_add_test(tests, each_thread_has_its_own_last_error);
    tcase_add_test(tests, a_null_handle_is_an_error_and_not_a_crash);
}

int main(void)
{
    return run_suite("handles", add);
}
