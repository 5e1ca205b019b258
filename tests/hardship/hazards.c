/* Handlers that misbehave, in a module that can be told to fail as it loads. */
#include "hazards.h"

#include <tpool.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int open_in_home(const char *name, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("TPOOL_HOME"), name);
    return open(path, flags | O_CLOEXEC, 0600);
}

static size_t number_in(const void *in, size_t len)
{
    char text[32];
    snprintf(text, sizeof text, "%.*s", (int)len, (const char *)in);
    return strtoul(text, NULL, 10);
}

__attribute__((no_sanitize("address", "undefined"))) static int overrun(tp_task *task, const void *in,
                                                                        size_t len, void *arg)
{
    (void)arg;
    struct overrun plan = *(const struct overrun *)in;
    void *buffer = (void *)in;
    if (plan.reply_bytes && tp_reply_buffer(task, len = plan.reply_bytes, &buffer) < 0)
        return ENOSPC;
    volatile char *end = (char *)buffer + len;
    for (size_t at = plan.skipped; at < plan.skipped + plan.written; at++)
        end[at] = '!';
    return 0;
}

/* Uses that many MiB. */
static int hog(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)task, (void)arg;
    size_t bytes = number_in(in, len) << 20;
    volatile char *memory = malloc(bytes);
    if (!memory)
        return ENOMEM;
    for (size_t at = 0; at < bytes; at += 4096)
        memory[at] = 1;
    free((void *)memory);
    return 0;
}

/* Replies with that many MiB. */
static int bulk(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)arg;
    void *reply;
    size_t bytes = number_in(in, len) << 20;
    int rc = tp_reply_buffer(task, bytes, &reply);
    if (rc == 0)
        memset(reply, 'x', bytes);
    return rc;
}

/* Prints that many KiB. */
static int chatter(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)task, (void)arg;
    for (size_t left = number_in(in, len); left > 0; left--)
        fprintf(left % 2 ? stdout : stderr, "%01023zu\n", left);
    return 0;
}

/* Appends "INPUT PID" to the file `ledger`, which shows what ran whatever the pool says. */
static int sign(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)task, (void)arg;
    int ledger = open_in_home("ledger", O_WRONLY | O_CREAT | O_APPEND);
    if (ledger < 0)
        return errno;
    dprintf(ledger, "%.*s %d\n", (int)len, (const char *)in, getpid());
    return close(ledger);
}

/* The file `trouble` says how: fail, crash, exit or hang. */
static int load_as_told(void)
{
    char how = '\0';
    int trouble = open_in_home("trouble", O_RDONLY);
    if (trouble < 0)
        return 0;
    ssize_t length = read(trouble, &how, 1);
    close(trouble);
    if (how == 'c')
        abort();
    if (how == 'e')
        exit(0);
    while (how == 'h' && pause() < 0)
        continue;
    return length == 1 ? 42 : 0;
}

int tp_module_init(tp_module *module)
{
    int rc = load_as_told();
    return rc ? rc
              : tp_register(module, "overrun", overrun, NULL) || tp_register(module, "hog", hog, NULL) ||
                    tp_register(module, "bulk", bulk, NULL) ||
                    tp_register(module, "chatter", chatter, NULL) || tp_register(module, "sign", sign, NULL);
}
