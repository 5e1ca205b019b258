/* Puts a struct right before a page that cannot be touched, so that a read or write past its end crashes. */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The copy is never freed. */
static inline void *copy_before_guard_page(const void *from, size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + page, page, PROT_NONE) < 0)
        abort();
    return memcpy(pages + page - size, from, size);
}

#define GUARDED(type, ...) ((type *)copy_before_guard_page(&(type){__VA_ARGS__}, sizeof(type)))

/* For a struct that begins with `size`. */
#define GUARDED_SIZED(type, ...) GUARDED(type, .size = sizeof(type), __VA_ARGS__)
