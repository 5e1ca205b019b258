/* A pool that a program starts for itself, and registering handlers. */
#include "library/fixtures.h"
#include "os/cpus.h"

#include <sys/wait.h>

static tp_module *loaded;
static int inits;

HANDLER(greet)
{
    return tp_reply(task, arg, strlen(arg));
}

HANDLER(report)
{
    return tp_reply(task, (int[]){getpid(), inits}, 2 * sizeof(int));
}

HANDLER(hang)
{
    while (pause() < 0)
        continue;
    return 1;
}

HANDLER(misuse)
{
    return tp_register(loaded, "late", greet, NULL) != -EINVAL ||
           tp_register_hooks(loaded, &(tp_hooks){.size = sizeof(tp_hooks)}) != -EINVAL ||
           tp_reply(task, NULL, 1) != -EINVAL || tp_reply_buffer(task, 1, NULL) != -EINVAL;
}

static int init(tp_module *module)
{
    loaded = module;
    inits++;
    return tp_register(module, "hello", greet, "hello") | tp_register(module, "h\xc3\xa9", greet, "salut") |
           tp_register(module, "report", report, NULL) | tp_register(module, "hang", hang, NULL) |
           tp_register(module, "misuse", misuse, NULL);
}

static const int *ask_for_report(tp_pool *pool)
{
    return await_result(pool, submit_text(pool, "report", "")).data;
}

START_TEST(a_started_pool_serves_its_starter_and_others)
{
    tp_pool *pool;
    tp_settings settings = {.size = sizeof settings};
    EXPECT(tp_start("own", NULL, init, &pool), 0);
    EXPECT(tp_get_settings(pool, &settings), 0);
    EXPECT(settings.core, tp_usable_cpus());
    EXPECT_REPLY(pool, submit_text(pool, "hello", ""), "hello");
    EXPECT_REPLY(pool, submit_text(pool, "h\xc3\xa9", ""), "salut");
    EXPECT(shell("test \"$(tpctl -p own call hello </dev/null)\" = hello"), 0);
    EXPECT(shell("tpctl -p own submit true 2>err"), 1);
    EXPECT(shell("grep -q 'runs no commands' err"), 0);
    EXPECT(waitpid(-1, NULL, WNOHANG), -1);
    tp_close(pool);
}
END_TEST

START_TEST(init_runs_once_in_each_worker_and_never_in_the_starter)
{
    tp_pool *pool = start_own_pool(2, init);
    for (int i = 0; i < 10; i++)
        EXPECT(ask_for_report(pool)[1], 1);
    EXPECT(inits, 0);
    EXPECT_OUTCOME(pool, submit_text(pool, "misuse", ""), TP_OK);
    tp_close(pool);
}
END_TEST

START_TEST(caller_runs_uses_the_linked_in_handlers)
{
    tp_pool *pool;
    EXPECT(tp_start(NULL,
                    SETTINGS(.given = TP_SET_MAX | TP_SET_QUEUE | TP_SET_POLICY, .max = 1,
                             .policy = TP_POLICY_CALLER_RUNS),
                    init, &pool),
           0);
    start_alone(pool, "hang");
    EXPECT(ask_for_report(pool)[0], getpid());
    EXPECT(ask_for_report(pool)[1], 1);
    tp_close(pool);
}
END_TEST

START_TEST(the_pool_ends_with_its_starter_and_not_with_its_handle)
{
    _Atomic pid_t *worker = shared_memory(sizeof *worker);
    pid_t starter = check_fork();
    if (starter == 0) {
        tp_pool *own = start_own_pool(1, init);
        pid_t pid = ask_for_report(own)[0];
        tp_close(own);
        *worker = pid;
        pause();
    }
    tp_pool *pool;
    AWAIT(*worker);
    pid_t supervisor = supervisor_pid();
    EXPECT(tp_open(NULL, &pool), 0);
    EXPECT(ask_for_report(pool)[0], *worker);
    tp_id id = start_alone(pool, "hang");
    kill(starter, SIGKILL);
    EXPECT_OUTCOME(pool, id, TP_LOST);
    AWAIT(is_gone(supervisor) && is_gone(*worker));
    tp_close(pool);
}
END_TEST

static void note_exit(void)
{
    shell("echo exit >>log");
}

START_TEST(workers_repeat_neither_the_starters_output_nor_its_exit_handlers)
{
    FILE *log = fopen("log", "ae");
    fputs("buffered\n", log);
    atexit(note_exit);
    tp_pool *pool = start_own_pool(2, init);
    EXPECT(tp_prestart(pool, 2, NULL), 0);
    AWAIT(stats_of(pool).idle == 2);
    EXPECT(shell("tpctl stop"), 0);
    fclose(log);
    EXPECT(shell("test \"$(cat log)\" = buffered"), 0);
    tp_close(pool);
}
END_TEST

static int init_that_fails(tp_module *module)
{
    return init(module) | tp_register(module, "hello", greet, NULL);
}

static int init_that_crashes(tp_module *module)
{
    init(module);
    abort();
}

START_TEST(a_start_that_fails_says_why_and_leaves_nothing_running)
{
    tp_pool *pool, *second;
    EXPECT(tp_start(NULL, NULL, NULL, &pool), -EINVAL);
    EXPECT(tp_start(NULL, NULL, init, NULL), -EINVAL);
    EXPECT(tp_start("a/b", NULL, init, &pool), -EINVAL);
    EXPECT(tp_start(NULL, &(tp_settings){0}, init, &pool), -EINVAL);
    EXPECT(tp_start(NULL, SETTINGS(.given = TP_SET_QUEUE, .queue = 500001), init, &pool), -EINVAL);
    EXPECT_CAUSE("500000");
    EXPECT(tp_start(NULL, NULL, init_that_fails, &pool), -ENOEXEC);
    EXPECT_CAUSE("\"hello\" is taken");
    EXPECT(tp_start(NULL, NULL, init_that_crashes, &pool), -ENOEXEC);
    EXPECT_CAUSE("crashed");
    ck_assert_ptr_null(pool);
    EXPECT(supervisor_pid(), -1);

    pool = start_own_pool(1, init);
    EXPECT(tp_start(NULL, NULL, init, &second), -EEXIST);
    EXPECT_REPLY(pool, submit_text(pool, "hello", ""), "hello");
    tp_close(pool);
}
END_TEST

#define LONGEST_NAME "0123456789012345678901234567890123456789012345678901234567890123"

/* Returns the line of the first check that fails, which tp_start then reports. */
static int init_to_the_limits(tp_module *module)
{
    static const char *const bad[] = {"", "two words", "tab\t", "line\n", "\x7f", (LONGEST_NAME "4"), NULL};
    static char names[511][8];
    for (size_t i = 0; i < COUNT(bad); i++)
        if (tp_register(module, bad[i], greet, NULL) != -EINVAL)
            return __LINE__;
    if (tp_register(module, "none", NULL, NULL) != -EINVAL || tp_register_hooks(module, NULL) != -EINVAL ||
        tp_register_hooks(module, &(tp_hooks){0}) != -EINVAL)
        return __LINE__;
    if (tp_register(module, LONGEST_NAME, greet, "longest") ||
        tp_register(module, LONGEST_NAME, greet, "") != -EEXIST)
        return __LINE__;
    for (int i = 0; i < (int)COUNT(names); i++) {
        snprintf(names[i], sizeof names[i], "%d", i);
        if (tp_register(module, names[i], greet, names[i]) < 0)
            return __LINE__;
    }
    return tp_register(module, "extra", greet, NULL) == -ENOSPC ? 0 : __LINE__;
}

START_TEST(names_are_checked_and_512_handlers_are_told_apart)
{
    char name[8];
    tp_pool *pool = start_own_pool(1, init_to_the_limits);
    for (int i = 0; i < 511; i++) {
        snprintf(name, sizeof name, "%d", i);
        EXPECT_REPLY(pool, submit_text(pool, name, ""), name);
    }
    EXPECT_REPLY(pool, submit_text(pool, LONGEST_NAME, ""), "longest");
    EXPECT(tp_submit(pool, LONGEST_NAME "4", "", 0, NULL, NULL), -ENOENT);
    EXPECT(tp_submit(pool, "extra", "", 0, NULL, NULL), -ENOENT);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, a_started_pool_serves_its_starter_and_others);
    tcase_add_test(tests, init_runs_once_in_each_worker_and_never_in_the_starter);
    tcase_add_test(tests, caller_runs_uses_the_linked_in_handlers);
    tcase_add_test(tests, the_pool_ends_with_its_starter_and_not_with_its_handle);
    tcase_add_test(tests, workers_repeat_neither_the_starters_output_nor_its_exit_handlers);
    tcase_add_test(tests, a_start_that_fails_says_why_and_leaves_nothing_running);
    tcase_add_test(tests, names_are_checked_and_512_handlers_are_told_apart);
}

int main(void)
{
    return run_suite("start", add);
}
