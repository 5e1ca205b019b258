/* One way to work the default pool and to look at it. Tasks go by their numbers in the trace. */
#pragma once

#include "trace.h"

#include <stdint.h>

/* Longer than any replay. */
#define LONG_KEEP_ALIVE_MS 3600000

enum setting { SET_CORE, SET_MAX, SET_CORE_TIMEOUT, SET_KEEP_ALIVE_MS };

enum { NAME_BYTES = 16 };

struct view {
    char state[NAME_BYTES];
    uint32_t workers, largest, idle, active, queued;
    /* An outcome's name; empty if the task has not ended, or was never accepted. */
    char outcomes[MOST_TASKS][NAME_BYTES];
};

struct driver {
    void (*attach)(void);
    bool (*submit)(int task, const char *stem); /* false: rejected */
    void (*cancel)(int task);
    bool (*set)(enum setting setting, int value); /* false: invalid */
    bool (*prestart)(void);
    void (*shutdown)(void);
    size_t (*shutdown_now)(int drained[MOST_TASKS]);
    void (*look)(struct view *view);
};

extern const struct driver by_library, by_tpctl;
