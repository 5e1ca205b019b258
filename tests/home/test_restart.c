/* tp_start, when the last pool of that name has not quite gone. */
#include "support/harness.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

static int init(tp_module *module)
{
    (void)module;
    return 0;
}

static int exit_code_of(pid_t pid)
{
    int status;
    ck_assert_int_eq(waitpid(pid, &status, 0), pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

START_TEST(a_program_can_be_run_again_at_once)
{
    for (int run = 0; run < 20; run++) {
        tp_pool *pool;
        pid_t program = fork();
        if (program == 0)
            _exit(tp_start(NULL, NULL, init, &pool) < 0 || tp_prestart(pool, 2, NULL) < 0);
        ck_assert_int_eq(exit_code_of(program), 0);
    }
}
END_TEST

START_TEST(a_program_can_start_again_after_a_shutdown)
{
    for (int run = 0; run < 10; run++) {
        tp_pool *pool;
        ck_assert_int_eq(tp_start(NULL, NULL, init, &pool), 0);
        ck_assert_int_eq(tp_prestart(pool, 2, NULL), 0);
        ck_assert_int_eq(run % 2 ? tp_shutdown(pool) : tp_shutdown_now(pool, NULL, NULL), 0);
        tp_close(pool);
    }
}
END_TEST

START_TEST(an_unreachable_pool_is_neither_missing_nor_replaced)
{
    tp_pool *pool, *other;
    ck_assert_int_eq(tp_start(NULL, NULL, init, &pool), 0);
    ck_assert_int_eq(kill(supervisor_pid(), SIGSTOP), 0);
    ck_assert_int_eq(unlink("default/sock"), 0);
    ck_assert_int_eq(_i ? tp_open(NULL, &other) : tp_start(NULL, NULL, init, &other), _i ? -EBUSY : -EEXIST);
    char holder[32];
    snprintf(holder, sizeof holder, "process %d ", supervisor_pid());
    ck_assert_ptr_nonnull(strstr(tp_last_error(), holder));
    tp_close(pool);
}
END_TEST

START_TEST(a_start_short_of_descriptors_leaves_the_name_free)
{
    tp_pool *pool;
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    int rc = -EMFILE;
    for (rlim_t soft = 3; rc == -EMFILE; soft++) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){soft, limit.rlim_max});
        rc = tp_start(NULL, NULL, init, &pool);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    ck_assert_int_eq(rc, 0);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, a_program_can_be_run_again_at_once);
    tcase_add_test(tests, a_program_can_start_again_after_a_shutdown);
    tcase_add_loop_test(tests, an_unreachable_pool_is_neither_missing_nor_replaced, 0, 2);
    tcase_add_test(tests, a_start_short_of_descriptors_leaves_the_name_free);
}

int main(void)
{
    return run_suite("restart", add);
}
