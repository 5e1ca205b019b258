/* Handlers that crash at known lines, and an init that can be counted. Each test builds it with the flags
 * that it needs. */
#include <stdio.h>
#include <stdlib.h>
#include <tpool.h>

static inline __attribute__((always_inline)) void poke(volatile char *place)
{
    *place = 1; /* line: poke */
}

/* Writes at the address that the input's length gives. */
static int fault(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)task, (void)in, (void)arg;
    poke((char *)len); /* NOLINT(performance-no-int-to-ptr) line: fault */
    return 0;
}

static int by_letter(tp_task *task, const void *in, size_t len, void *arg)
{
    char letter = *(const char *)in;
    if (letter == 'a')
        abort(); /* line: abort */
    if (letter == 'x')
        _Exit(3);
    return letter == 'f' ? fault(task, in, len, arg) : tp_reply(task, in, len);
}

static int leak(tp_task *task, const void *in, size_t len, void *arg)
{
    static void *volatile latest;
    (void)task, (void)in, (void)len, (void)arg;
    for (int i = 0; i < 10; i++)
        latest = malloc(100);
    return !latest;
}

int tp_module_init(tp_module *module)
{
    FILE *inits = getenv("INITS") ? fopen(getenv("INITS"), "a") : NULL;
    if (inits) {
        fputs("init\n", inits);
        fclose(inits);
    }
    return tp_register(module, "fault", fault, NULL) || tp_register(module, "by_letter", by_letter, NULL) ||
           tp_register(module, "leak", leak, NULL);
}
