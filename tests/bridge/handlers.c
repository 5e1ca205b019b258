/* Handlers that the bridge's tests need beyond the common ones. */
#include <tpool.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* An echo that takes a while, so that a bridge has entries in hand when it is killed. */
static int slow_echo(tp_task *task, const void *in, size_t len, __attribute__((unused)) void *arg)
{
    usleep(2000);
    return tp_reply(task, in, len);
}

/* Replies with as many bytes as its input says. */
static int inflate(tp_task *task, const void *in, size_t len, __attribute__((unused)) void *arg)
{
    char text[32];
    snprintf(text, sizeof text, "%.*s", (int)len, (const char *)in);
    size_t size = strtoul(text, NULL, 10);
    void *reply;
    int rc = tp_reply_buffer(task, size, &reply);
    if (rc == 0)
        memset(reply, 'x', size);
    return rc;
}

int tp_module_init(tp_module *module)
{
    int rc = tp_register(module, "slow-echo", slow_echo, NULL);
    return rc < 0 ? rc : tp_register(module, "inflate", inflate, NULL);
}
