/* A user's module. It is also linked into client.c, for a pool of the program's own. */
#include <tpool.h>

#include <ctype.h>
#include <stdlib.h>

static int shout(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)arg;
    if (len == 0)
        abort();
    void *out;
    int rc = tp_reply_buffer(task, len, &out);
    for (size_t i = 0; rc == 0 && i < len; i++)
        ((char *)out)[i] = (char)toupper(((const unsigned char *)in)[i]);
    return rc;
}

int tp_module_init(tp_module *module)
{
    return tp_register(module, "shout", shout, NULL);
}
