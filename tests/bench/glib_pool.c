/* GLib's GThreadPool echoing 8 bytes, on two exclusive threads with 1,024 tasks in flight. It has no
 * futures, so this tries two ways of collecting results and prints the better rate. */
#include "os/clock.h"

#include <err.h>
#include <glib.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

enum { WORKERS = 2, WINDOW = 1024, PHASE_MS = 400 };

struct task {
    _Alignas(64) uint64_t input;
    uint64_t reply;
    atomic_bool is_done;
};

static struct task tasks[WINDOW];

/* With no queue for ended tasks, the submitter polls the oldest. */
static void echo(gpointer data, gpointer ended)
{
    struct task *task = data;
    task->reply = task->input;
    if (ended)
        g_async_queue_push(ended, task);
    else
        atomic_store_explicit(&task->is_done, true, memory_order_release);
}

static void submit(GThreadPool *pool, struct task *task, uint64_t serial)
{
    task->input = serial;
    atomic_store_explicit(&task->is_done, false, memory_order_relaxed);
    if (!g_thread_pool_push(pool, task, NULL))
        errx(1, "g_thread_pool_push failed");
}

static struct task *collect(GAsyncQueue *ended, struct task *oldest)
{
    struct task *task = ended ? g_async_queue_pop(ended) : oldest;
    while (!ended && !atomic_load_explicit(&task->is_done, memory_order_acquire))
        g_thread_yield();
    if (task->reply != task->input)
        errx(1, "wrong result");
    return task;
}

static double throughput(GAsyncQueue *ended)
{
    GThreadPool *pool = g_thread_pool_new(echo, ended, WORKERS, TRUE, NULL);
    if (!pool)
        errx(1, "g_thread_pool_new failed");
    uint64_t start = tp_now(), serial = 0;
    for (size_t i = 0; i < WINDOW; i++)
        submit(pool, &tasks[i], ++serial);
    while (tp_now() < tp_after_ms(start, PHASE_MS))
        for (size_t i = 0; i < WINDOW; i++)
            submit(pool, collect(ended, &tasks[i]), ++serial);
    for (size_t i = 0; i < WINDOW; i++)
        collect(ended, &tasks[i]);
    double rate = (double)serial * 1e9 / (double)(tp_now() - start);
    g_thread_pool_free(pool, FALSE, TRUE);
    return rate;
}

int main(void)
{
    GAsyncQueue *ended = g_async_queue_new();
    double queued = throughput(ended), polled = throughput(NULL);
    g_async_queue_unref(ended);
    printf("{\"tasks_per_s\":%g,\"queued_tasks_per_s\":%g,\"polled_tasks_per_s\":%g}\n", MAX(queued, polled),
           queued, polled);
    return 0;
}
