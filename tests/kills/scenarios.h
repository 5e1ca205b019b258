/* What the clients do while the trap is set. Between them, the scenarios reach every fault point. */
#pragma once

#include <tpool.h>

#define JOBS_SCRIPT SOURCE_DIR "/tests/kills/jobs.sh"

enum { MOST_ACTORS = 2 };

struct scenario {
    const char *name;
    tp_settings settings;
    void (*scripts[MOST_ACTORS])(tp_pool *pool);
    bool has_endless_task;     /* which only a cancel ends */
    const char *tpctl_options; /* if set, tpctl starts the pool, which then has a keeper */
};

/* Ends with one that has no name. */
extern const struct scenario scenarios[];
