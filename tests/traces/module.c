/* A trace's task as a handler. Its input is the stem, with the final NUL. */
#include "task.h"

#include <tpool.h>
#include <unistd.h>

static int trace(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)task, (void)len, (void)arg;
    return run_trace_task(in, getpid());
}

int tp_module_init(tp_module *module)
{
    return tp_register(module, "trace", trace, NULL);
}
