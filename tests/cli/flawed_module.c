/* Modules that cannot be loaded, one for each macro. */
#include <tpool.h>

#include <signal.h>

#ifndef NO_INIT
int tp_module_init(tp_module *module)
{
    (void)module;
#ifdef INIT_CRASHES
    raise(SIGSEGV);
#endif
    return 42;
}
#endif
