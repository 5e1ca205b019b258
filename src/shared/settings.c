/* Settings. Runs in the supervisor, and in whoever starts or reconfigures a pool. */
#include "shared/settings.h"

#include "shared/error.h"
#include "shared/layout.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

void tp_settings_merge(tp_settings *settings, const tp_settings *changes)
{
#define TAKE(bit, field) (settings->field = changes->given & (bit) ? changes->field : settings->field)
    TAKE(TP_SET_CORE, core);
    TAKE(TP_SET_MAX, max);
    TAKE(TP_SET_QUEUE, queue);
    TAKE(TP_SET_POLICY, policy);
    TAKE(TP_SET_CORE_TIMEOUT, core_timeout);
    TAKE(TP_SET_KEEP_ALIVE, keep_alive_ms);
    TAKE(TP_SET_GRACE, grace_ms);
    TAKE(TP_SET_MAX_TASKS, max_tasks);
    TAKE(TP_SET_MEMORY, memory_bytes);
#undef TAKE
    settings->given |= changes->given;
}

static uint32_t usable_cpus(void)
{
    cpu_set_t cpus;
    long count =
        sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : sysconf(_SC_NPROCESSORS_ONLN);
    return (uint32_t)MIN(count, TP_MAX_WORKERS);
}

void tp_settings_complete(tp_settings *settings)
{
    tp_settings complete = {
        .size = sizeof complete,
        .given = TP_SET_ALL,
        .core = usable_cpus(),
        .queue = TP_DEFAULT_QUEUE,
        .policy = TP_POLICY_ABORT,
        .keep_alive_ms = 60000,
        .grace_ms = 5000,
    };
    if (settings->given & TP_SET_MAX)
        complete.core = MIN(complete.core, settings->max);
    tp_settings_merge(&complete, settings);
    if (!(settings->given & TP_SET_MAX))
        complete.max = MAX(complete.core, 1);
    *settings = complete;
}

int tp_settings_check(const tp_settings *settings)
{
    if (settings->given & ~TP_SET_ALL)
        return tp_fail(EINVAL, "unknown setting %#x", settings->given & ~TP_SET_ALL);
    if (settings->core > TP_MAX_WORKERS)
        return tp_fail(EINVAL, "core is %u, but the limit is %d", settings->core, TP_MAX_WORKERS);
    if (settings->max < 1 || settings->max > TP_MAX_WORKERS)
        return tp_fail(EINVAL, "max is %u, but must be from 1 to %d", settings->max, TP_MAX_WORKERS);
    if (settings->core > settings->max)
        return tp_fail(EINVAL, "core (%u) is above max (%u)", settings->core, settings->max);
    if (settings->queue > TP_MAX_QUEUE)
        return tp_fail(EINVAL, "queue is %u, but the limit is %d", settings->queue, TP_MAX_QUEUE);
    if (settings->policy > TP_POLICY_DISCARD_OLDEST)
        return tp_fail(EINVAL, "unknown policy %u", settings->policy);
    if (settings->policy == TP_POLICY_DISCARD_OLDEST && settings->queue == 0)
        return tp_fail(EINVAL, "discard-oldest needs a queue to discard from, but queue is 0");
    if (settings->core_timeout > 1)
        return tp_fail(EINVAL, "core-timeout must be 0 or 1");
    if (settings->core_timeout && settings->keep_alive_ms == 0)
        return tp_fail(EINVAL, "core-timeout needs a keep-alive above 0");
    return 0;
}

static int check_size(const void *theirs, size_t our_size, size_t *size)
{
    if (!theirs)
        return tp_fail(EINVAL, "a required struct is NULL");
    memcpy(size, theirs, sizeof *size);
    if (*size < our_size || *size > 4096)
        return tp_fail(EINVAL, "the struct's size field is %zu; set it to its sizeof", *size);
    return 0;
}

int tp_struct_import(void *ours, size_t our_size, const void *theirs)
{
    size_t size = 0;
    if (check_size(theirs, our_size, &size) < 0)
        return -EINVAL;
    for (size_t at = our_size; at < size; at++)
        if (((const char *)theirs)[at])
            return tp_fail(EINVAL, "the struct sets a field that this release does not know");
    memcpy(ours, theirs, our_size);
    return 0;
}

int tp_struct_export(void *theirs, const void *ours, size_t our_size)
{
    size_t size = 0;
    if (check_size(theirs, our_size, &size) < 0)
        return -EINVAL;
    memset(theirs, 0, size);
    memcpy(theirs, ours, our_size);
    memcpy(theirs, &size, sizeof size);
    return 0;
}
