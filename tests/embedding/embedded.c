/* The handlers of support/handlers.c and a few more, as a module and as a part of each suite. */
#include <tpool.h>

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int register_usual(tp_module *module);

static bool has_served;

static int allocate(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)task, (void)len, (void)arg;
    void *volatile block = malloc(*(const size_t *)in);
    int code = !block;
    free(block);
    return code;
}

static int leave_mark(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)task, (void)in, (void)len, (void)arg;
    has_served = true;
    return 0;
}

__attribute__((destructor)) static void write_mark(void)
{
    if (has_served)
        close(creat("destructed", 0600));
}

/* Replies with the pid of a worker in a pool of its own. The input is how to start that, or its module. */
static int nest(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)len, (void)arg;
    const char *how = in, *modules[] = {*how == '/' ? how : NULL, NULL};
    tp_pool_options options = {
        .size = sizeof options, .init = strcmp(how, "init") == 0 ? register_usual : NULL, .modules = modules};
    tp_pool *pool;
    tp_id id;
    tp_result result;
    if ((strcmp(how, "start") == 0 ? tp_start("inner", NULL, register_usual, &pool)
                                   : tp_create(&options, &pool)) < 0) {
        tp_reply(task, tp_last_error(), strlen(tp_last_error()));
        return 1;
    }
    int code = tp_submit(pool, "segv", NULL, 0, NULL, &id) || tp_wait(pool, id, -1, &result) ||
               result.outcome != TP_CRASHED || tp_submit(pool, "pid", NULL, 0, NULL, &id) ||
               tp_wait(pool, id, -1, &result) || tp_reply(task, result.data, result.len);
    tp_close(pool);
    return code;
}

int tp_module_init(tp_module *module)
{
    return register_usual(module) || tp_register(module, "allocate", allocate, NULL) ||
           tp_register(module, "leave_mark", leave_mark, NULL) || tp_register(module, "nest", nest, NULL);
}
