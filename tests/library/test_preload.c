/* TP_PRELOAD: the inits run once, in a template that workers are forked from. */
#include "library/fixtures.h"
#include "os/process.h"

#include <sys/mman.h>
#include <sys/resource.h>

enum { MODEL_BYTES = 16 << 20 };
enum flaw { SOUND, FAILS, CRASHES, EXITS, LEAVES_THREAD, FLAWS };

static struct {
    _Atomic int inits, hooks, forks;
    _Atomic pid_t template, supervisor, spare;
    _Atomic enum flaw flaw;
    atomic_bool holds_tasks, holds_fork, holds_answer;
} * seen;

static int edition;
static bool has_run_atfork;

static void *sleep_on(void *unused)
{
    while (pause() < 0)
        continue;
    return unused;
}

static void never_return(void)
{
    sleep_on(NULL);
}

static void before_fork(void)
{
    seen->forks++;
    while (seen->holds_fork)
        usleep(500);
}

static void after_fork(void)
{
    while (seen->holds_answer)
        usleep(500);
}

static void in_fork(void)
{
    has_run_atfork = true;
    seen->spare = getpid();
}

static void count_hook(void *unused)
{
    (void)unused;
    seen->hooks++;
}

/* The code is the number of the init whose memory this worker has. */
HANDLER(which)
{
    while (seen->holds_tasks)
        usleep(500);
    return has_run_atfork ? edition : -1;
}

HANDLER(crash)
{
    abort();
}

HANDLER(limit_in_mb)
{
    struct rlimit limit;
    getrlimit(RLIMIT_DATA, &limit);
    return limit.rlim_cur == RLIM_INFINITY ? 0 : (int)(limit.rlim_cur >> 20);
}

HANDLER(shared_kb)
{
    char line[128];
    long kb = 0;
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    while (file && fgets(line, sizeof line, file))
        if (strstr(line, "Shared_Dirty:"))
            kb = strtol(strchr(line, ':') + 1, NULL, 10);
    return file && fclose(file) == 0 ? (int)kb : 0;
}

static int init(tp_module *module)
{
    static char model[MODEL_BYTES];
    for (size_t i = 0; i < sizeof model; i += 4096)
        ((volatile char *)model)[i] = 1;
    seen->template = getpid();
    seen->supervisor = getppid();
    edition = ++seen->inits;
    if (seen->flaw == CRASHES)
        abort();
    if (seen->flaw == EXITS)
        _exit(0);
    if (seen->flaw == LEAVES_THREAD && pthread_create(&(pthread_t){0}, NULL, sleep_on, NULL) == 0)
        atexit(never_return);
    pthread_atfork(before_fork, after_fork, in_fork);
    return seen->flaw == FAILS || tp_register(module, "which", which, NULL) ||
           tp_register(module, "crash", crash, NULL) || tp_register(module, "limit", limit_in_mb, NULL) ||
           tp_register(module, "shared", shared_kb, NULL) ||
           tp_register_hooks(module, &(tp_hooks){.size = sizeof(tp_hooks), .terminated = count_hook});
}

static int try_create(enum flaw flaw, tp_pool **pool)
{
    seen = shared_memory(sizeof *seen);
    seen->flaw = flaw;
    /* Every task needs a new worker. */
    const tp_settings *settings =
        SETTINGS(.given = TP_SET_CORE | TP_SET_MAX_TASKS, .core = 1, .max_tasks = 1);
    return tp_create(&(tp_pool_options){.size = sizeof(tp_pool_options),
                                        .name = "default",
                                        .settings = settings,
                                        .init = init,
                                        .flags = TP_PRELOAD},
                     pool);
}

static tp_pool *create(void)
{
    tp_pool *pool;
    ck_assert_msg(try_create(SOUND, &pool) == 0, "%s", tp_last_error());
    return pool;
}

static int code_of(tp_pool *pool, const char *handler)
{
    return await_result(pool, submit_text(pool, handler, "")).code;
}

static void finish(tp_pool *pool)
{
    EXPECT(tp_shutdown(pool), 0);
    EXPECT(tp_await_termination(pool, PATIENCE_MS), 0);
    EXPECT(seen->hooks, 1);
    ck_assert(is_gone(seen->template));
    tp_close(pool);
}

START_TEST(the_inits_run_once_and_their_pages_are_shared)
{
    tp_pool *pool = create();
    ck_assert_int_ge(code_of(pool, "shared"), MODEL_BYTES >> 10);
    for (int i = 0; i < 5; i++) {
        EXPECT_OUTCOME(pool, submit_text(pool, "crash", ""), TP_CRASHED);
        EXPECT(code_of(pool, "which"), 1);
    }
    EXPECT(tp_set_settings(pool, SETTINGS(.given = TP_SET_CORE | TP_SET_MAX, .core = 3, .max = 3)), 0);
    seen->holds_tasks = true;
    for (int i = 0; i < 3; i++)
        submit_text(pool, "which", "");
    AWAIT(stats_of(pool).active == 3);
    seen->holds_tasks = false;
    finish(pool);
    EXPECT(seen->inits, 1);
    ck_assert_int_ge(seen->forks, 14);
}
END_TEST

START_TEST(a_flawed_init_is_refused_and_leaves_nothing)
{
    static const char *const causes[FLAWS] = {[FAILS] = "failed with code 1",
                                              [CRASHES] = "crashed",
                                              [EXITS] = "exited",
                                              [LEAVES_THREAD] = "left a thread running"};
    tp_pool *pool;
    uint64_t deadline = tp_deadline(PATIENCE_MS);
    EXPECT(try_create((enum flaw)_i, &pool), -ENOEXEC);
    EXPECT_CAUSE(causes[_i]);
    ck_assert(tp_now() < deadline && is_gone(seen->template) && is_gone(seen->supervisor));
}
END_TEST

START_TEST(a_reload_makes_a_new_template_unless_it_fails)
{
    tp_pool *pool = create();
    pid_t first = seen->template;
    EXPECT(code_of(pool, "which"), 1);
    seen->flaw = (enum flaw)_i;
    ck_assert_int_ne(shell("tpctl reload 2>/dev/null"), 0);
    EXPECT(code_of(pool, "which"), 1);
    EXPECT(code_of(pool, "which"), 1);
    seen->flaw = SOUND;
    EXPECT(shell("tpctl reload"), 0);
    EXPECT(code_of(pool, "which"), 3);
    AWAIT(is_gone(first));
    finish(pool);
}
END_TEST

#ifndef __SANITIZE_ADDRESS__ /* whose shadow memory is over any limit */
START_TEST(a_changed_memory_limit_reaches_new_workers)
{
    tp_pool *pool = create();
    const int limits[] = {500, 900, code_of(pool, "limit")};
    for (size_t i = 0; i < COUNT(limits); i++) {
        EXPECT(tp_set_settings(pool, SETTINGS(.given = TP_SET_MEMORY,
                                              .memory_bytes = i < 2 ? (uint64_t)limits[i] << 20 : 0)),
               0);
        EXPECT(code_of(pool, "limit"), limits[i]);
        EXPECT(code_of(pool, "limit"), limits[i]);
    }
    finish(pool);
}
END_TEST
#endif

START_TEST(a_dead_or_stopped_template_is_made_again)
{
    tp_pool *pool = create();
    tp_id ids[4];
    seen->holds_tasks = true;
    for (size_t i = 0; i < COUNT(ids); i++)
        ids[i] = submit_text(pool, "which", "");
    AWAIT(stats_of(pool).active == 1);
    if (_i & 2)
        EXPECT(tp_shutdown(pool), 0);
    EXPECT(kill(seen->template, _i & 1 ? SIGSTOP : SIGKILL), 0);
    seen->holds_tasks = false;
    for (size_t i = 0; i < COUNT(ids); i++)
        EXPECT(await_result(pool, ids[i]).code, i ? 2 : 1);
    if (_i & 2) {
        EXPECT(tp_await_termination(pool, PATIENCE_MS), 0);
        tp_close(pool);
    } else {
        finish(pool);
    }
}
END_TEST

START_TEST(the_hook_runs_whatever_became_of_the_template)
{
    tp_pool *pool = create();
    pid_t template = seen->template;
    EXPECT(kill(template, (int[]){SIGSTOP, SIGUSR1, SIGKILL}[_i]), 0);
    AWAIT(_i || tp_read_process(template).state == 'T');
    finish(pool);
}
END_TEST

START_TEST(a_killed_supervisor_leaves_no_template_or_spare)
{
    tp_pool *pool = create();
    /* With the template held until the supervisor is, the spare gets no seat. */
    seen->holds_fork = true;
    submit_text(pool, "which", "");
    AWAIT(seen->forks);
    EXPECT(kill(seen->supervisor, SIGSTOP), 0);
    AWAIT(tp_read_process(seen->supervisor).state == 'T');
    seen->holds_fork = false;
    AWAIT(seen->spare);
    kill_supervisor();
    AWAIT(is_gone(seen->template) && is_gone(seen->spare));
    tp_close(pool);
}
END_TEST

START_TEST(a_spare_that_was_stopped_before_it_had_a_seat_serves)
{
    tp_pool *pool = create();
    seen->holds_answer = true;
    tp_id id = submit_text(pool, "which", "");
    AWAIT(seen->spare);
    EXPECT(kill(seen->spare, SIGSTOP), 0);
    AWAIT(tp_read_process(seen->spare).state == 'T');
    seen->holds_answer = false;
    EXPECT(await_result(pool, id).code, 1);
    finish(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, the_inits_run_once_and_their_pages_are_shared);
    tcase_add_loop_test(tests, a_flawed_init_is_refused_and_leaves_nothing, FAILS, FLAWS);
    tcase_add_loop_test(tests, a_reload_makes_a_new_template_unless_it_fails, FAILS, FLAWS);
#ifndef __SANITIZE_ADDRESS__
    tcase_add_test(tests, a_changed_memory_limit_reaches_new_workers);
#endif
    tcase_add_loop_test(tests, a_dead_or_stopped_template_is_made_again, 0, 4);
    tcase_add_loop_test(tests, the_hook_runs_whatever_became_of_the_template, 0, 3);
    tcase_add_test(tests, a_killed_supervisor_leaves_no_template_or_spare);
    tcase_add_test(tests, a_spare_that_was_stopped_before_it_had_a_seat_serves);
}

int main(void)
{
    return run_suite("preload", add);
}
