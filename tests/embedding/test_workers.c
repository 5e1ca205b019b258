/* What a created pool's workers are, hold and can do. */
#include "embedding/hosts.h"

#include <fcntl.h>
#include <sys/mman.h>

START_TEST(a_pool_serves_survives_a_crash_and_ends_with_its_handle)
{
    tp_pool_options options = options_for(_i % KINDS);
    options.name = _i / KINDS & 1 ? "named" : NULL;
    options.flags = _i / KINDS & 2 ? TP_PRELOAD | TP_PRESTART : 0;
    tp_pool *pool, *other;
    ck_assert_msg(tp_create(&options, &pool) == 0, "%s", tp_last_error());
    ck_assert_int_eq(stats_of(pool).workers > 0, options.flags != 0);
    ck_assert_int_eq(await_result(pool, submit_text(pool, "abort", "")).signal, SIGABRT);
    pid_t supervisor = supervisor_of(pool), worker = pid_from(pool, "pid", "");
    if (options.name) {
        ck_assert_int_eq(tp_create(&options, &other), -EEXIST);
        ck_assert_int_eq(tp_open("named", &other), 0);
        expect_service(other);
        tp_close(other);
    } else {
        ck_assert_int_eq(shell("test -z \"$(ls -A)\""), 0);
    }
    submit_text(pool, "hang", "");
    tp_close(pool);
    ck_assert(is_gone(supervisor) && is_gone(worker));
    ck_assert_int_eq(tp_open("named", &other), -ENOENT);
}
END_TEST

static int holds(pid_t pid, const char *list, const char *file)
{
    return shell("{ ls -l /proc/%d/%s; cat /proc/%d/%s; } 2>/dev/null | grep -q %s", pid, list, pid, list,
                 file) == 0;
}

START_TEST(only_a_fork_of_the_caller_has_its_descriptors_and_memory)
{
    int secret = open("secret", O_RDWR | O_CREAT, 0600);
    ck_assert_int_eq(dup2(secret, STDIN_FILENO), STDIN_FILENO);
    ck_assert_int_eq(dup2(secret, 500), 500);
    ck_assert_ptr_ne(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, secret, 0), MAP_FAILED);
    ck_assert_int_eq(dup2(creat("stdout", 0600), STDOUT_FILENO), STDOUT_FILENO);
    tp_pool *pool = create(_i, NULL);
    const pid_t processes[] = {pid_from(pool, "pid", ""), supervisor_of(pool)};
    for (int i = 0; i < COUNT(processes); i++) {
        ck_assert_int_eq(holds(processes[i], "fd", "secret"), _i == CALLER);
        ck_assert_int_eq(holds(processes[i], "maps", "secret"), _i == CALLER);
        ck_assert_int_eq(shell("test /proc/%d/fd/0 -ef /dev/null", processes[i]), _i == CALLER);
        ck_assert_int_eq(shell("test /proc/%d/fd/1 -ef stdout", processes[i]), 0);
    }
    tp_close(pool);
}
END_TEST

/* A sanitizer's own memory is far over any limit. */
#ifdef __SANITIZE_ADDRESS__
enum { KINDS_WITH_A_LIMIT = 0 };
#else
enum { KINDS_WITH_A_LIMIT = AFRESH_KINDS };
#endif

static int code_of_allocating(tp_pool *pool, size_t bytes)
{
    tp_id id;
    ck_assert_int_eq(tp_submit(pool, "allocate", &bytes, sizeof bytes, NULL, &id), 0);
    tp_result result = await_result(pool, id);
    ck_assert_int_le(result.outcome, TP_FAILED);
    return result.code;
}

START_TEST(the_memory_limit_does_not_count_the_hosts_heap)
{
    ck_assert_ptr_ne(
        mmap(NULL, 3UL << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
        MAP_FAILED);
    tp_pool *pool = create(_i, SETTINGS(.given = TP_SET_MEMORY, .memory_bytes = 64 << 20));
    ck_assert_int_eq(code_of_allocating(pool, 32 << 20), 0);
    ck_assert_int_eq(code_of_allocating(pool, 128 << 20), 1);
    tp_close(pool);
}
END_TEST

START_TEST(only_workers_started_afresh_run_destructors)
{
    tp_pool *pool = create(_i, NULL);
    pid_from(pool, "leave_mark", "");
    tp_close(pool);
    ck_assert_int_eq(access("destructed", F_OK) == 0, _i != CALLER);
}
END_TEST

static void expect_inner_pool(tp_pool *pool, const char *how)
{
    pid_t outer = pid_from(pool, "pid", ""), inner = pid_from(pool, "nest", how);
    ck_assert_int_ne(inner, outer);
    ck_assert_int_eq(is_gone(inner), strcmp(how, "start") != 0);
    ck_assert_int_eq(pid_from(pool, "pid", ""), outer);
    tp_close(pool);
    AWAIT(is_gone(inner));
}

START_TEST(a_handler_creates_a_pool)
{
    expect_inner_pool(create_with_one_worker(_i, 1), "init");
    expect_inner_pool(create_with_one_worker(_i, 1), "start");
    expect_inner_pool(create_with_one_worker(_i, 1), _i == MODULE_HOST ? MODULE("embedded") : "afresh");
}
END_TEST

START_TEST(a_handler_in_tpctls_pool_creates_a_pool_of_modules)
{
    tp_pool *pool;
    ck_assert_int_eq(shell("tpctl start -j 1 --module '%s'", MODULE("embedded")), 0);
    ck_assert_int_eq(tp_open(NULL, &pool), 0);
    expect_inner_pool(pool, MODULE("embedded"));
}
END_TEST

START_TEST(a_wrapper_may_stand_before_the_program)
{
    tp_pool_options options = options_for(MODULE_HOST);
    options.argv =
        _i ? WORDS("env", "-i", (HOST_PROGRAM)) : WORDS("sh", "-c", "\"$0\"; true", (HOST_PROGRAM));
    tp_pool *pool;
    ck_assert_msg(tp_create(&options, &pool) == 0, "%s", tp_last_error());
    expect_service(pool);
    tp_close(pool);
}
END_TEST

START_TEST(a_full_private_pool_runs_a_task_in_the_caller)
{
    tp_pool *pool = create_with_one_worker(_i, 0);
    ck_assert_int_eq(tp_set_settings(pool, SETTINGS(.given = TP_SET_POLICY, .policy = TP_POLICY_CALLER_RUNS)),
                     0);
    submit_gate(pool, "gate");
    tp_id id;
    /* Another program's own handlers are not to be had here. */
    ck_assert_int_eq(tp_submit(pool, "echo", "here", 4, NULL, &id), _i == NAMED_PROGRAM ? -EAGAIN : 0);
    ck_assert(_i == NAMED_PROGRAM || await_result(pool, id).len == 4);
    tp_close(pool);
}
END_TEST

START_TEST(a_full_private_pool_blocks)
{
    tp_pool *pool = create_with_one_worker(THIS_PROGRAM, (uint32_t)_i);
    ck_assert_int_eq(tp_set_settings(pool, SETTINGS(.given = TP_SET_POLICY, .policy = TP_POLICY_BLOCK)), 0);
    tp_id ids[4];
    for (int i = 0; i < COUNT(ids); i++)
        ck_assert_int_eq(tp_submit(pool, "hang", NULL, 0, TASK_OPTIONS(.timeout_ms = 20), &ids[i]), 0);
    ck_assert_int_eq(tp_wait(pool, ids[1], 0, NULL), 0);
    ck_assert_int_eq(await_result(pool, ids[3]).outcome, TP_TIMEOUT);
    tp_close(pool);
}
END_TEST

START_TEST(a_started_pool_outlives_its_handle_and_keeps_descriptors)
{
    tp_pool *pool;
    ck_assert_int_ge(creat("secret", 0600), 0);
    ck_assert_int_eq(tp_start(NULL, NULL, tp_module_init, &pool), 0);
    tp_close(pool);
    ck_assert_int_eq(tp_open(NULL, &pool), 0);
    ck_assert(holds(pid_from(pool, "pid", ""), "fd", "secret"));
    ck_assert_int_eq(kill(supervisor_pid(), SIGTERM), 0);
    ck_assert_int_eq(tp_await_termination(pool, PATIENCE_MS), 0);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, a_pool_serves_survives_a_crash_and_ends_with_its_handle, 0, 4 * KINDS);
    tcase_add_loop_test(tests, only_a_fork_of_the_caller_has_its_descriptors_and_memory, 0, KINDS);
    tcase_add_loop_test(tests, the_memory_limit_does_not_count_the_hosts_heap, 0, KINDS_WITH_A_LIMIT);
    tcase_add_loop_test(tests, only_workers_started_afresh_run_destructors, 0, KINDS);
    tcase_add_loop_test(tests, a_handler_creates_a_pool, 0, KINDS);
    tcase_add_test(tests, a_handler_in_tpctls_pool_creates_a_pool_of_modules);
    tcase_add_loop_test(tests, a_wrapper_may_stand_before_the_program, 0, 2);
    tcase_add_loop_test(tests, a_full_private_pool_runs_a_task_in_the_caller, 0, KINDS);
    tcase_add_loop_test(tests, a_full_private_pool_blocks, 0, 2);
    tcase_add_test(tests, a_started_pool_outlives_its_handle_and_keeps_descriptors);
}

int main(void)
{
    tp_serve(tp_module_init);
    return run_suite("workers", add);
}
