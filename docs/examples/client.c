/* A client. It sends each argument to the handler "primes", with two seconds for each. */
#include <tpool.h>

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    tp_pool *pool;
    if (tp_open(NULL, &pool) < 0)
        errx(1, "%s", tp_last_error());
    tp_id *ids = calloc((size_t)argc, sizeof *ids);
    if (!ids)
        err(1, NULL);

    tp_task_options options = {.size = sizeof options, .timeout_ms = 2000, .flags = TP_BLOCK};
    for (int i = 1; i < argc; i++) {
        int rc = tp_submit(pool, "primes", argv[i], strlen(argv[i]), &options, &ids[i]);
        if (rc < 0)
            errx(1, "cannot submit: %s", strerror(-rc));
    }
    for (int i = 1; i < argc; i++) {
        tp_result result;
        if (tp_wait(pool, ids[i], -1, &result) < 0)
            errx(1, "cannot wait");
        if (result.outcome == TP_OK)
            printf("%s: %.*s", argv[i], (int)result.len, (const char *)result.data);
        else if (result.outcome == TP_TIMEOUT)
            printf("%s: out of time\n", argv[i]);
        else
            printf("%s: not ok, code %d\n", argv[i], result.code);
        tp_release(pool, ids[i]);
    }
    free(ids);
    tp_close(pool);
    return 0;
}
