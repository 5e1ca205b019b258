/* Pools come and go in several busy threads, and leave nothing. POOLS_COUNT says how many. */
#include "embedding/hosts.h"

#include <err.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>

enum { CREATORS = 4 };
enum habit { ORDINARY, IGNORES_SIGCHLD, REAPS_EVERYTHING, HABITS };

static atomic_bool is_over;
static atomic_long pools_left;

static void *keep_busy(void *reaps)
{
    while (!is_over) {
        void *volatile block = malloc(5000);
        free(block);
        fflush(NULL);
        if (!reaps || waitpid(-1, NULL, 0) < 0)
            usleep(200);
    }
    return NULL;
}

static void *create_and_close(void *unused)
{
    for (long left; (left = pools_left--) > 0;) {
        tp_pool *pool = create((int)(left % AFRESH_KINDS), NULL);
        tp_id id;
        ck_assert_int_eq(tp_submit(pool, "abort", NULL, 0, TASK_OPTIONS(.user = 1), &id), 0);
        ck_assert_int_eq(tp_poll_fd(pool, &(int){0}), 0);
        await_result(pool, id);
        tp_crash_report(pool, id, &(const char *){NULL});
        expect_service(pool);
        tp_close(pool);
    }
    return unused;
}

static void churn(long pools, enum habit habit)
{
    pthread_t busy, creators[CREATORS];
    pools_left = pools;
    is_over = false;
    ck_assert_int_eq(pthread_create(&busy, NULL, keep_busy, habit == REAPS_EVERYTHING ? &busy : NULL), 0);
    for (int i = 0; i < CREATORS; i++)
        ck_assert_int_eq(pthread_create(&creators[i], NULL, create_and_close, NULL), 0);
    for (int i = 0; i < CREATORS; i++)
        pthread_join(creators[i], NULL);
    is_over = true;
    pthread_join(busy, NULL);
}

static long mapped_pages(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    ck_assert(file && fgets(line, sizeof line, file));
    fclose(file);
    return strtol(line, NULL, 10);
}

START_TEST(nothing_is_left)
{
    const char *asked = getenv("POOLS_COUNT");
    long pools = asked ? strtol(asked, NULL, 10) / (2L * HABITS) : 40;
    enum habit habit = (enum habit)(_i % HABITS);
    prctl(PR_SET_CHILD_SUBREAPER, _i / HABITS);
    signal(SIGCHLD, habit == IGNORES_SIGCHLD ? SIG_IGN : SIG_DFL);
    mallopt(M_ARENA_MAX, 1);
    size_t fds = count_fds();
    /* libc keeps the first threads' stacks. */
    churn(2L * CREATORS, habit);
    long pages = mapped_pages();
    size_t heap = mallinfo2().uordblks;

    churn(pools, habit);
    ck_assert_uint_eq(count_fds(), fds);
    ck_assert_uint_eq(count_children(), 0);
    /* What libc keeps with each of those stacks may have moved to a block that is 16 bytes larger. */
    ck_assert_uint_le(mallinfo2().uordblks, heap + 16L * (CREATORS + 1));
    /* Under a sanitizer, freed memory is kept, and leaks are its to find. */
#ifndef __SANITIZE_ADDRESS__
    ck_assert_int_le(mapped_pages(), pages + 256);
#endif
    (void)pages;
    signal(SIGCHLD, SIG_DFL);
    ck_assert_int_eq(shell("test -z \"$(ls -A)\" && ! grep -E 'memfd|/dev/shm' /proc/%d/maps", getpid()), 0);
}
END_TEST

static void *create_and_close_when_cancelled(void *unused)
{
    tp_pool_options options = options_for(THIS_PROGRAM);
    tp_pool *pool;
    pthread_cancel(pthread_self());
    if (tp_create(&options, &pool) < 0)
        abort();
    tp_close(pool);
    return unused;
}

START_TEST(a_cancelled_thread_finishes_creating_and_closing)
{
    size_t fds = count_fds();
    pthread_t thread;
    void *result;
    ck_assert_int_eq(pthread_create(&thread, NULL, create_and_close_when_cancelled, NULL), 0);
    pthread_join(thread, &result);
    ck_assert_ptr_null(result);
    ck_assert_uint_eq(count_fds(), fds);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, nothing_is_left, 0, 2 * HABITS);
    tcase_add_test(tests, a_cancelled_thread_finishes_creating_and_closing);
}

/* mallinfo2 counts the free blocks in a thread's cache as used, and only a new process can do without one. */
static void restart_without_thread_caches(char **argv)
{
    static const char wanted[] = "glibc.malloc.tcache_count=0";
    const char *tunables = getenv("GLIBC_TUNABLES");
    if (tunables && strcmp(tunables, wanted) == 0)
        return;
    setenv("GLIBC_TUNABLES", wanted, 1);
    execv("/proc/self/exe", argv);
    err(1, "cannot restart %s", argv[0]);
}

int main(int argc, char **argv)
{
    (void)argc;
    tp_serve(tp_module_init);
    restart_without_thread_caches(argv);
    return run_suite("leaks", add);
}
