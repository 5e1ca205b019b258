/* A module whose init runs the shell command in $INIT_COMMAND, so that a test can hold up a pool's start. */
#include <tpool.h>

#include <stdlib.h>

int tp_module_init(tp_module *module)
{
    (void)module;
    const char *command = getenv("INIT_COMMAND");
    return command && system(command) != 0; /* NOLINT(cert-env33-c) */
}
