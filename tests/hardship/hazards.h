#pragma once

#include <stddef.h>

/* The start of the "overrun" handler's input. */
struct overrun {
    size_t reply_bytes;      /* 0: it overruns its input, and not a reply of this size */
    size_t skipped, written; /* past the end */
};
