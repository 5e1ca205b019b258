/* bench_embedding: the rows of a pool inside a program. It prints one JSON object. */
#include "pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { SLOW_INIT_US = 200000, CRASHES_IN_FLIGHT = 32, ECHOES_IN_FLIGHT = 1024 };

static uint64_t duration_ns;

static int init(tp_module *module)
{
    /* As in the yardstick, a crash writes no core file. */
    prctl(PR_SET_DUMPABLE, 0);
    return tp_module_init(module);
}

static int slow_init(tp_module *module)
{
    usleep(SLOW_INIT_US);
    return init(module);
}

static tp_pool *create(int (*forked_init)(tp_module *module), uint64_t flags)
{
    tp_pool *pool;
    tp_settings settings = {.size = sizeof settings, .given = TP_SET_CORE | TP_SET_MAX, .core = 2, .max = 2};
    tp_pool_options options = {
        .size = sizeof options, .settings = &settings, .init = forked_init, .flags = flags};
    if (tp_create(&options, &pool) < 0)
        errx(1, "%s", tp_last_error());
    return pool;
}

static void measure_lives(size_t heap_bytes)
{
    /* Small pages, as a real heap has: they are what makes a fork slow. */
    char *heap = mmap(NULL, heap_bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (heap == MAP_FAILED)
        err(1, "mmap");
    madvise(heap, heap_bytes, MADV_NOHUGEPAGE);
    memset(heap, 1, heap_bytes);
    uint64_t start = tp_now(), lives = 0;
    for (; lives == 0 || tp_now() - start < duration_ns; lives++) {
        tp_pool *pool = create(NULL, 0);
        collect_echo(pool, submit_echo(pool, lives), lives);
        tp_close(pool);
    }
    printf("{\"life_ns\":%" PRIu64 "}\n", (tp_now() - start) / lives);
}

static void measure_in(tp_pool *pool, void (*measure)(const struct trial *trial), unsigned window)
{
    measure(&(struct trial){.pool = pool, .duration_ns = duration_ns, .window = window});
    tp_close(pool);
}

int main(int argc, char **argv)
{
    tp_serve(init);
    const char *row = argc == 3 ? argv[2] : "";
    duration_ns = argc == 3 ? strtoull(argv[1], NULL, 10) * TP_NS_PER_MS : 0;
    if (strcmp(row, "small-host") == 0 || strcmp(row, "large-host") == 0)
        measure_lives(*row == 'l' ? 2000000000 : 0);
    else if (strcmp(row, "echo") == 0)
        measure_in(create(NULL, TP_PRESTART), measure_echo, ECHOES_IN_FLIGHT);
    else if (strcmp(row, "preloaded") == 0)
        measure_in(create(slow_init, TP_PRESTART | TP_PRELOAD), measure_crashes, CRASHES_IN_FLIGHT);
    else if (strcmp(row, "unpreloaded") == 0)
        measure_in(create(slow_init, TP_PRESTART), measure_crashes, 2);
    else
        errx(2, "usage: bench_embedding MILLISECONDS small-host|large-host|echo|preloaded|unpreloaded");
    return 0;
}
