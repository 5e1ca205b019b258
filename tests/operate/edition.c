/* A module that is built several times over, as a user's would be between reloads. EDITION tells the builds
 * apart, and OWN_NAME is a handler that only this build has. */
#include <tpool.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int tell_edition(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)in, (void)len, (void)arg;
    return tp_reply(task, EDITION, strlen(EDITION));
}

/* Appends its input to the file $LEDGER, so that every run leaves a mark. A signal fails it. */
static int mark(tp_task *task, const void *in, size_t len, void *arg)
{
    int ledger = open(arg, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (ledger < 0)
        return 1;
    dprintf(ledger, "%.*s " EDITION "\n", (int)len, (const char *)in);
    close(ledger);
    return nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL) < 0 || tp_interrupted(task);
}

int tp_module_init(tp_module *module)
{
    if (strcmp(EDITION, "crashing") == 0)
        abort();
    if (strcmp(EDITION, "refusing") == 0)
        return 7;
    return tp_register(module, "edition", tell_edition, NULL) ||
           tp_register(module, OWN_NAME, tell_edition, NULL) ||
           tp_register(module, "mark", mark, getenv("LEDGER"));
}
