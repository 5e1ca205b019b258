/* A user's program, in the language that C and C++ share. A pool shouts each argument. */
#include <tpool.h>

#include <stdio.h>
#include <stdlib.h>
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
    const char *modules[] = {getenv("MODULE"), NULL};
    tp_pool_options options = {sizeof options, NULL, NULL, NULL, NULL, modules, 0};
#ifdef OWN_POOL
    tp_serve(tp_module_init);
    int rc = tp_create(&options, &pool);
#else
    int rc = *modules ? tp_create(&options, &pool) : tp_open(NULL, &pool);
#endif
    for (int i = 1; rc == 0 && i < argc; i++)
        rc = shout(pool, argv[i]);
    if (rc < 0) {
        fprintf(stderr, "client: %s (%s)\n", strerror(-rc), tp_last_error());
        return 1;
    }
    tp_close(pool);
    return 0;
}
