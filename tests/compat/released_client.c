/* A client as it was built against the first release. It calls every function that a client had then, and
 * each struct that it passes ends at a guard page.
 *
 *     released_client start    starts a pool of its own, uses it and ends it
 *     released_client use      does so with a running pool: one worker, a queue of 8, and released_module.so
 *     released_client open     only opens the running pool
 */
#include "../fixtures/header-1/tpool.h"

#include "guard_page.h"

#include <err.h>
#include <errno.h>
#include <poll.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : errx(1, "line %d: %s (last error: %s)", __LINE__, #condition, tp_last_error()))

enum { PATIENCE_MS = 30000 };

static tp_pool *pool;
static tp_result *result;
static const tp_task_options *blocking;

static tp_id submit(const char *handler, const char *input, const tp_task_options *options)
{
    tp_id id;
    CHECK(tp_submit(pool, handler, input, strlen(input), options, &id) == 0);
    return id;
}

static bool result_is(enum tp_outcome outcome, const char *reply)
{
    return result->outcome == outcome && result->len == strlen(reply) &&
           (result->len == 0 || memcmp(result->data, reply, result->len) == 0);
}

/* Releases the task. */
static bool ends_as(tp_id id, enum tp_outcome outcome, const char *reply)
{
    bool matches = tp_wait(pool, id, PATIENCE_MS, result) == 0 && result_is(outcome, reply);
    tp_release(pool, id);
    return matches;
}

static const tp_stats *stats(void)
{
    tp_stats *now = GUARDED_SIZED(tp_stats);
    CHECK(tp_get_stats(pool, now) == 0 && now->size == sizeof *now);
    return now;
}

static void use_settings(void)
{
    tp_settings *got = GUARDED_SIZED(tp_settings);
    const tp_settings *wanted =
        GUARDED_SIZED(tp_settings, .policy = TP_POLICY_BLOCK, .keep_alive_ms = 90000, .max_tasks = 1000,
                      .given = TP_SET_POLICY | TP_SET_KEEP_ALIVE | TP_SET_MAX_TASKS);
    CHECK(tp_set_settings(pool, wanted) == 0);
    CHECK(tp_get_settings(pool, got) == 0 && got->size == sizeof *got);
    CHECK(got->core == 1 && got->max == 1 && got->queue == 8 && got->policy == TP_POLICY_BLOCK);
    CHECK(got->keep_alive_ms == 90000 && got->max_tasks == 1000 && got->memory_bytes == 0);
    /* What was read can be written back, whatever settings the library has gained. */
    CHECK(tp_set_settings(pool, got) == 0);

    uint32_t started;
    CHECK(tp_prestart(pool, 1, &started) == 0 && started == 1);
    CHECK(stats()->state == TP_RUNNING && stats()->workers == 1);
}

static void use_single_tasks(void)
{
    CHECK(ends_as(submit("echo", "hello", blocking), TP_OK, "hello"));
    CHECK(ends_as(submit("refuse", "bad", NULL), TP_FAILED, "bad") && result->code == 3);
    CHECK(ends_as(submit("hooks", "", NULL), TP_OK, "3 2"));
    CHECK(ends_as(submit("hang", "", GUARDED_SIZED(tp_task_options, .timeout_ms = 10)), TP_TIMEOUT, ""));

    tp_id id = submit("hang", "", NULL);
    CHECK(tp_cancel(pool, id) == 0 && ends_as(id, TP_CANCELLED, ""));

    void *buffer;
    CHECK(tp_input_buffer(pool, 100, &buffer, &id) == 0);
    memset(buffer, 'x', 100);
    CHECK(tp_submit_buffer(pool, "echo", id, 3, blocking) == 0 && ends_as(id, TP_OK, "xxx"));
}

static void use_next(void)
{
    struct pollfd ready = {.events = POLLIN};
    CHECK(tp_poll_fd(pool, &ready.fd) == 0);
    tp_id id = submit("echo", "next", NULL), yielded;
    CHECK(poll(&ready, 1, PATIENCE_MS) == 1);
    CHECK(tp_next(pool, PATIENCE_MS, &yielded, result) == 0 && yielded == id && result_is(TP_OK, "next"));
    tp_release(pool, id);
}

static void use_groups(void)
{
    const tp_input two_inputs[2] = {{"a", 1}, {"bc", 2}};
    const tp_input *inputs = copy_before_guard_page(two_inputs, sizeof two_inputs);
    tp_result *results = copy_before_guard_page((tp_result[2]){0}, 2 * sizeof(tp_result));
    tp_id ids[2];
    size_t count, which;
    CHECK(tp_submit_batch(pool, "echo", inputs, 2, blocking, ids, &count) == 0 && count == 2);
    CHECK(tp_wait_all(pool, ids, 2, PATIENCE_MS, results) == 0 && results[0].len == 1 && results[1].len == 2);

    ids[0] = submit("refuse", "no", NULL);
    ids[1] = submit("echo", "yes", NULL);
    CHECK(tp_wait_first_ok(pool, ids, 2, PATIENCE_MS, &which, result) == 0);
    CHECK(which == 1 && result_is(TP_OK, "yes"));
}

static void use_shutdown(void)
{
    tp_id *drained;
    size_t count;
    /* The only worker never gets past the first task, so the second stays in the queue. */
    submit("hang", "", NULL);
    tp_id queued = submit("echo", "", NULL);
    CHECK(tp_shutdown(pool) == 0 && stats()->state == TP_SHUTDOWN);
    CHECK(tp_submit(pool, "echo", "", 0, blocking, NULL) == -ESHUTDOWN);
    CHECK(tp_shutdown_now(pool, &drained, &count) == 0 && count > 0 && drained[count - 1] == queued);
    free(drained);
    CHECK(tp_await_termination(pool, PATIENCE_MS) == 0);
    /* These come from the pool's final figures, which take another path than a running pool's. */
    CHECK(stats()->state == TP_TERMINATED && stats()->completed >= 10 && stats()->rejected == 1);
    CHECK(tp_get_settings(pool, GUARDED_SIZED(tp_settings)) == 0);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    result = GUARDED(tp_result, 0);
    blocking = GUARDED_SIZED(tp_task_options, .flags = TP_BLOCK);
    const tp_settings *settings = GUARDED_SIZED(tp_settings, .core = 1, .max = 1, .queue = 8,
                                                .given = TP_SET_CORE | TP_SET_MAX | TP_SET_QUEUE);
    int rc = strcmp(argv[1], "start") == 0 ? tp_start(NULL, settings, tp_module_init, &pool)
                                           : tp_open(NULL, &pool);
    if (rc < 0)
        errx(1, "%s: %s", strerror(-rc), tp_last_error());
    if (strcmp(argv[1], "open") != 0) {
        use_settings();
        use_single_tasks();
        use_next();
        use_groups();
        use_shutdown();
    }
    tp_close(pool);
    return 0;
}
