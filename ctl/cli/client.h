/* The part of cli/link.h for a client that needs only <tpool.h>. A function dies on failure. */
#pragma once

#include <tpool.h>

/* For an error from the library that has set tp_last_error. */
_Noreturn void die_of_pool_error(const char *pool, int error);

/* For an error from tp_submit. */
_Noreturn void die_of_submit_error(const char *pool, int error);

int open_pool_dir(const char *pool);
tp_pool *open_pool(const char *pool, int dir);

/* Dies unless the pool has that handler. */
void require_handler(const char *pool, int dir, tp_pool *handle, const char *handler);

static inline bool pool_serves(tp_pool *handle, const char *handler)
{
    return tp_peek(handle, handler, NULL) == 0;
}

static inline tp_outline outline_of(tp_pool *handle)
{
    tp_outline outline = {.size = sizeof outline};
    tp_peek(handle, NULL, &outline);
    return outline;
}

uint64_t random_token(void);
