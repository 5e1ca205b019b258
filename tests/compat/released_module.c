/* A module as it was built against the first release. It calls every function that a worker had then. */
#include "../fixtures/header-1/tpool.h"

#include "guard_page.h"

#include <stdio.h>

/* What the hooks have seen in this worker. */
static struct counts {
    int before, after;
} counts;

static int echo(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)arg;
    return tp_reply(task, in, len);
}

/* Fails with its input's length as the code, and the input as its reply. */
static int refuse(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)arg;
    void *out;
    if (tp_reply_buffer(task, len, &out) < 0)
        return -1;
    memcpy(out, in, len);
    return (int)len;
}

static int hang(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)in, (void)len, (void)arg;
    while (!tp_interrupted(task))
        pause();
    return 0;
}

static int report_hooks(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)in, (void)len;
    const struct counts *seen = arg;
    char text[32];
    return tp_reply(task, text, (size_t)snprintf(text, sizeof text, "%d %d", seen->before, seen->after));
}

static void before(tp_task *task, const char *handler, void *arg)
{
    (void)task, (void)handler;
    ((struct counts *)arg)->before++;
}

static void after(tp_task *task, const char *handler, int code, void *arg)
{
    (void)task, (void)handler, (void)code;
    ((struct counts *)arg)->after++;
}

static void terminated(void *arg)
{
    (void)arg;
    const char *path = getenv("TERMINATED_FILE");
    FILE *file = path ? fopen(path, "we") : NULL;
    if (file)
        fclose(file);
}

int tp_module_init(tp_module *module)
{
    const tp_hooks *hooks =
        GUARDED_SIZED(tp_hooks, .before = before, .after = after, .terminated = terminated, .arg = &counts);
    return tp_register_hooks(module, hooks) || tp_register(module, "echo", echo, NULL) ||
           tp_register(module, "refuse", refuse, NULL) || tp_register(module, "hang", hang, NULL) ||
           tp_register(module, "hooks", report_hooks, &counts);
}
