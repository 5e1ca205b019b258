/* Copying structs that begin with their size. Runs in every process. */
#include "control/sized.h"

#include "os/error.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

enum { LARGEST_SIZE = 4096 }; /* a larger size means that the caller never set it */

void tp_copy_sized(void *to, size_t to_size, const void *from, size_t from_size)
{
    memset(to, 0, to_size);
    memcpy(to, from, MIN(to_size, from_size));
    memcpy(to, &to_size, sizeof to_size);
}

/* The size field of a caller's struct, or 0 if it is not valid. */
static size_t size_of(const void *theirs, size_t first_size)
{
    size_t size = theirs ? *(const size_t *)theirs : 0;
    if (size >= first_size && size <= LARGEST_SIZE)
        return size;
    tp_fail(EINVAL,
            theirs ? "the struct's size field is %zu; set it to its sizeof" : "a required struct is NULL",
            size);
    return 0;
}

int tp_import_sized(void *ours, size_t our_size, const void *theirs, size_t first_size)
{
    size_t size = size_of(theirs, first_size);
    for (size_t at = our_size; at < size; at++)
        if (((const char *)theirs)[at])
            return tp_fail(EINVAL, "the struct sets a field that this release does not know");
    if (size)
        tp_copy_sized(ours, our_size, theirs, size);
    return size ? 0 : -EINVAL;
}

int tp_export_sized(void *theirs, const void *ours, size_t our_size, size_t first_size)
{
    size_t size = size_of(theirs, first_size);
    if (size)
        tp_copy_sized(theirs, size, ours, our_size);
    return size ? 0 : -EINVAL;
}
