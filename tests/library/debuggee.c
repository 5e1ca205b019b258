/* A program with a pool of its own. It runs one task, and prints the signal and the report.
 *
 *     debuggee MODULE HANDLER [preload]
 */
#include <tpool.h>

#include <err.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    tp_serve(NULL);
    if (argc < 3)
        errx(2, "give a module and a handler");
    const tp_pool_options options = {.size = sizeof options,
                                     .modules = (const char *[]){argv[1], NULL},
                                     .flags = argc > 3 ? TP_PRELOAD : 0};
    tp_pool *pool;
    tp_id id;
    tp_result result;
    const char *report;
    if (tp_create(&options, &pool) < 0 || tp_submit(pool, argv[2], "", 0, NULL, &id) < 0 ||
        tp_wait(pool, id, -1, &result) < 0)
        errx(1, "%s", tp_last_error());
    printf("signal %d, code %d\n%s", result.signal, result.code,
           tp_crash_report(pool, id, &report) == 0 ? report : "");
    tp_close(pool);
    return 0;
}
