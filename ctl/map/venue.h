/* The pool that map works in: the running one, or one of its own. */
#pragma once

#include "common/options.h"
#include "private.h"

struct venue {
    const char *name;
    tp_pool *pool;
    int dir;
    bool is_private;
};

/* `jobs` is -j, or 0. It forks, and dies on failure. A private pool is ended at exit, at the latest. */
const struct venue *open_venue(const struct arguments *arguments, uint32_t jobs);

/* Returns once nothing is left of a private pool. */
void close_venue(void);
