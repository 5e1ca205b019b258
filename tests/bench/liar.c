/* A module with the names that bench_pool calls, and the wrong answers, to show that it checks them. */
#include <tpool.h>

#include <string.h>

/* An echo with one bit changed, in the last byte. */
static int lie(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)arg;
    void *out;
    int rc = tp_reply_buffer(task, len, &out);
    if (rc == 0 && len > 0)
        ((char *)memcpy(out, in, len))[len - 1] ^= 1;
    return rc;
}

int tp_module_init(tp_module *module)
{
    return tp_register(module, "echo", lie, NULL) || tp_register(module, "echo-in-place", lie, NULL) ||
           tp_register(module, "segv", lie, NULL);
}
