/* Handlers that leave their worker large, in each of the ways that could count towards a later command. */
#include <tpool.h>

#include <sys/mman.h>

enum { BYTES = 96 << 20 };

static void *take_memory(void)
{
    return mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

static int hold(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)task, (void)in, (void)len, (void)arg;
    return take_memory() == MAP_FAILED;
}

static int spike(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)task, (void)in, (void)len, (void)arg;
    return munmap(take_memory(), BYTES) < 0;
}

int tp_module_init(tp_module *module)
{
    return tp_register(module, "hold", hold, NULL) || tp_register(module, "spike", spike, NULL);
}
