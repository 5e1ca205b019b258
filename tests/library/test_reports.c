/* Crash reports, for each fault in faults.c and each way of making workers. */
#include "client/pool.h"
#include "library/fixtures.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

enum { AFRESH, FORKED, PRELOADED, SHARED_LIBRARY, SHARED_PRELOADED, WAYS };

static int no_handlers(tp_module *module)
{
    (void)module;
    return 0;
}

static tp_pool *create(int way, int (*init)(tp_module *module))
{
    const tp_pool_options options = {
        .size = sizeof options,
        .settings = SETTINGS(.given = TP_SET_CORE, .core = 1),
        .init = way == FORKED || way == PRELOADED ? init : NULL,
        .argv = way >= SHARED_LIBRARY ? (const char *[]){BUILD_DIR "/tests/library/debuggee", NULL} : NULL,
        .modules = (const char *[]){MODULE("faults"), NULL},
        .flags = way == PRELOADED || way == SHARED_PRELOADED ? TP_PRELOAD : 0,
    };
    tp_pool *pool;
    ck_assert_msg(tp_create(&options, &pool) == 0, "%s", tp_last_error());
    return pool;
}

static const char *report_of(tp_pool *pool, tp_id id, int signal)
{
    const char *text;
    tp_result result = await_result(pool, id);
    EXPECT(result.outcome, TP_CRASHED);
    EXPECT(result.signal, signal);
    EXPECT(result.len, 0);
    EXPECT(tp_crash_report(pool, id, &text), 0);
    return text;
}

static const struct fault {
    const char *handler, *threads;
    int signal;
    const char *start, *frame;
} faults[] = {
    {"segv", "", SIGSEGV, "SIGSEGV at address 0x10\n#0 " MODULE("faults") "+0x", " in segv\n#1 "},
    {"segv", "1", SIGSEGV, "SIGSEGV at address 0x10\n", " in run_together\n"},
    {"segv", "8", SIGSEGV, "SIGSEGV at address 0x10\n", " in segv\n#1 "},
    {"bus", "", SIGBUS, "SIGBUS at address 0x", " in bus\n#1 "},
    {"bus", "1", SIGBUS, "SIGBUS at address 0x", " in bus\n#1 "},
    {"fpe", "", SIGFPE, "SIGFPE", " in fpe\n"},
    {"fpe", "1", SIGFPE, "SIGFPE", " in fpe\n"},
    {"ill", "", SIGILL, "SIGILL", " in ill\n"},
    {"ill", "1", SIGILL, "SIGILL", " in ill\n"},
    {"give_up", "", SIGABRT, "SIGABRT\n", " in give_up\n"},
    {"give_up", "8", SIGABRT, "SIGABRT\n", " in give_up\n"},
    {"overflow", "", SIGSEGV, "SIGSEGV at address 0x", " in overflow\n#63 "},
    {"bad_call", "", SIGSEGV, "SIGSEGV at address 0x10\n#0 0x10\n#1 ", " in bad_call\n#2 "},
    {"passing_fault", "", SIGBUS, "SIGBUS", " in passing_fault\n"},
    {"held_lock", "", SIGSEGV, "SIGSEGV at address 0x10\n", ""},
    {"two_signals", "", SIGILL, "", ""},
#ifndef __SANITIZE_ADDRESS__ /* which has its own heap and its own backtrace */
    {"ruined_heap", "", SIGABRT, "SIGABRT\n", " in ruined_heap\n"},
    {"ruined_stack", "", SIGSEGV, "SIGSEGV at address 0x10\n", " in ruined_stack\n"},
#endif
};

START_TEST(a_report_names_the_signal_and_the_function)
{
    tp_pool *pool = create(_i, no_handlers);
    for (const struct fault *fault = faults; fault < faults + COUNT(faults); fault++) {
        /* A second signal may come before the first line is written. */
        if (!*fault->start) {
            EXPECT(await_result(pool, submit_text(pool, fault->handler, "")).signal, fault->signal);
            continue;
        }
        const char *text = report_of(pool, submit_text(pool, fault->handler, fault->threads), fault->signal);
        ck_assert_msg(strstr(text, fault->start) == text && strstr(text, fault->frame), "%s: %.1500s",
                      fault->handler, text);
    }
    tp_close(pool);
}
END_TEST

START_TEST(other_ends_have_no_report)
{
    static const char *const handlers[] = {"killed", "leave", "child_crashes", "nothing"};
    tp_pool *pool = create(_i, no_handlers);
    const char *text;
    for (size_t i = 0; i < COUNT(handlers); i++) {
        tp_id id = submit_text(pool, "segv", "");
        report_of(pool, id, SIGSEGV);
        tp_release(pool, id);
        EXPECT(tp_crash_report(pool, id, &text), -EINVAL);
        id = submit_text(pool, handlers[i], "an input that is too long to stay in its slot");
        EXPECT_OUTCOME(pool, id, i < 3 ? TP_CRASHED : TP_OK);
        EXPECT(tp_crash_report(pool, id, &text), -ENODATA);
    }
    tp_close(pool);
}
END_TEST

START_TEST(a_slow_report_is_no_timeout)
{
    tp_pool *pool = create(FORKED, no_handlers);
    tp_id id;
    /* The report waits 500 ms for the lock. */
    EXPECT(tp_submit(pool, "held_lock", "", 0, OPTIONS(.timeout_ms = 450), &id), 0);
    report_of(pool, id, SIGSEGV);
    tp_close(pool);
}
END_TEST

static tp_pool *asked_pool;

static void *ask(void *id)
{
    const char *text = NULL;
    tp_crash_report(asked_pool, *(tp_id *)id, &text);
    return (void *)text;
}

START_TEST(the_text_is_one_for_all_callers_and_lasts_until_release)
{
    tp_pool *pool = asked_pool = create(PRELOADED, no_handlers);
    tp_id first = submit_text(pool, "bus", "");
    const char *kept = report_of(pool, first, SIGBUS);
    char *copy = strdup(kept);
    for (int round = 0; round < 20; round++) {
        pthread_t threads[4];
        void *texts[COUNT(threads)];
        tp_id id = submit_text(pool, "segv", "an input that is too long to stay in its slot");
        await_result(pool, id);
        for (size_t i = 0; i < COUNT(threads); i++)
            EXPECT(pthread_create(&threads[i], NULL, ask, &id), 0);
        for (size_t i = 0; i < COUNT(threads); i++) {
            pthread_join(threads[i], &texts[i]);
            ck_assert(texts[i] == texts[0] && texts[i] && strstr(texts[i], " in segv\n"));
        }
        tp_release(pool, id);
    }
    ck_assert_str_eq(kept, copy);
    free(copy);
    tp_release(pool, first);
    /* The table is sparse, and only the classes up to a report's size can have been used. */
    for (size_t i = 0; i < (size_t)9 * TP_CLASS_EXTENTS;
         i += i % TP_CLASS_EXTENTS < 63 ? 1 : TP_CLASS_EXTENTS - 63)
        ck_assert_msg(!pool->shm.segment->extents[i].owner, "extent %zu leaked", i);
    tp_close(pool);
}
END_TEST

/* The first worker has room for its words, and only the arena has none. A second worker has none either. */
START_TEST(a_full_dev_shm_loses_only_the_report)
{
    if (unshare(CLONE_NEWNS) < 0 || mount("", "/", "", MS_REC | MS_PRIVATE, NULL) < 0) {
        puts("skipped: this user may not make a mount namespace");
        return;
    }
    EXPECT(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=32m"), 0);
    tp_pool *pool = start_pool(_i ? "-j 2 --queue 16" : "-j 1 --queue 16");
    next_worker(pool);
    int filler = open("/dev/shm/filler", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    while (write(filler, (char[4096]){0}, 4096) > 0)
        continue;
    EXPECT(errno, ENOSPC);
    const char *text;
    tp_id id = submit_text(pool, "segv", "");
    EXPECT(await_result(pool, id).signal, SIGSEGV);
    EXPECT(tp_crash_report(pool, id, &text), -ENODATA);
    EXPECT(ftruncate(filler, 0), 0);
    AWAIT(
        (id = submit_text(pool, "segv", ""), await_result(pool, id), tp_crash_report(pool, id, &text) == 0));
    tp_close(pool);
}
END_TEST

static void exit_42(int signal)
{
    (void)signal;
    _exit(42);
}

static int take_sigsegv(tp_module *module)
{
    (void)module;
    return signal(SIGSEGV, exit_42) == SIG_ERR;
}

START_TEST(a_runtimes_handler_stays_in_charge)
{
    bool is_installed_first = _i & 1;
    if (is_installed_first)
        take_sigsegv(NULL);
    tp_pool *pool = create(_i & 2 ? PRELOADED : FORKED, is_installed_first ? no_handlers : take_sigsegv);
    EXPECT(await_result(pool, submit_text(pool, "segv", "")).code, 42);
    report_of(pool, submit_text(pool, "bus", ""), SIGBUS);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, a_report_names_the_signal_and_the_function, 0, WAYS);
    tcase_add_loop_test(tests, other_ends_have_no_report, 0, SHARED_LIBRARY);
    tcase_add_test(tests, a_slow_report_is_no_timeout);
    tcase_add_test(tests, the_text_is_one_for_all_callers_and_lasts_until_release);
    tcase_add_loop_test(tests, a_full_dev_shm_loses_only_the_report, 0, 2);
    tcase_add_loop_test(tests, a_runtimes_handler_stays_in_charge, 0, 4);
}

int main(void)
{
    tp_serve(NULL);
    return run_suite("reports", add);
}
