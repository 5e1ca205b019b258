/* A user's program, in the language that C and C++ share. The default pool shouts each argument. */
#include <tpool.h>

#include <stdio.h>
#include <string.h>

static int shout(tp_pool *pool, const char *word)
{
    tp_id id;
    tp_result result;
    int rc = tp_submit(pool, "shout", word, strlen(word), NULL, &id);
    if (rc < 0 || (rc = tp_wait(pool, id, -1, &result)) < 0)
        return rc;
    if (result.outcome == TP_OK)
        printf("%.*s\n", (int)result.len, (const char *)result.data);
    else
        printf("outcome-%d-signal-%d\n", (int)result.outcome, result.signal);
    tp_release(pool, id);
    return 0;
}

int main(int argc, char **argv)
{
    tp_pool *pool;
#ifdef OWN_POOL
    int rc = tp_start(NULL, NULL, tp_module_init, &pool);
#else
    int rc = tp_open(NULL, &pool);
#endif
    for (int i = 1; rc == 0 && i < argc; i++)
        rc = shout(pool, argv[i]);
    if (rc < 0) {
        fprintf(stderr, "client: %s\n", strerror(-rc));
        return 1;
    }
    tp_close(pool);
    return 0;
}
