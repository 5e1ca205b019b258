/* A program with a pool of its own. It takes the results as they come, and survives a crash. */
#include <tpool.h>

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int square(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)len, (void)arg;
    int n = *(const int *)in;
    if (n == 3)
        abort(); /* stands for a bug */
    return tp_reply(task, (int[]){n, n * n}, 2 * sizeof(int));
}

static int init(tp_module *module)
{
    return tp_register(module, "square", square, NULL);
}

int main(void)
{
    tp_pool *pool;
    tp_settings settings = {.size = sizeof settings, .given = TP_SET_CORE, .core = 2};
    if (tp_start("squares", &settings, init, &pool) < 0)
        errx(1, "%s", tp_last_error());

    tp_id id;
    for (int n = 1; n <= 4; n++) {
        int rc = tp_submit(pool, "square", &n, sizeof n, NULL, &id);
        if (rc < 0)
            errx(1, "cannot submit: %s", strerror(-rc));
    }
    /* The queue still runs, and tp_next says -EPIPE after the last task. */
    tp_shutdown(pool);
    for (tp_result result; tp_next(pool, -1, &id, &result) == 0; tp_release(pool, id)) {
        const int *reply = result.data;
        if (result.outcome == TP_OK)
            printf("%d squared is %d\n", reply[0], reply[1]);
        else
            printf("a task ended with signal %d\n", result.signal);
    }
    tp_close(pool);
    return 0;
}
