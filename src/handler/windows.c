/* A set-associative cache of mappings. Runs in workers, and in a submitter under caller-runs. */
#include "handler/windows.h"

#include <stdlib.h>
#include <sys/resource.h>

/* Each window costs the address space of its guards, which under ulimit -v the handler needs for itself. */
enum { WAYS = 4, SETS = 512, SETS_UNDER_A_LIMIT = 4 };

struct tp_window {
    uint32_t extent;
    void *start;
    uint64_t last_use;
};

/* Extents of one size are numbered from 0, so they fill the sets evenly. Each size begins elsewhere. */
static struct tp_window *set_of(const struct tp_windows *windows, uint32_t extent)
{
    return windows->all +
           WAYS * (size_t)((tp_extent_number(extent) + 149 * tp_extent_class(extent)) % windows->set_count);
}

static struct tp_window *find(const struct tp_windows *windows, uint32_t extent)
{
    struct tp_window *set = windows->all ? set_of(windows, extent) : NULL;
    for (int way = 0; set && way < WAYS; way++)
        if (set[way].extent == extent)
            return &set[way];
    return NULL;
}

void *tp_window_find(const struct tp_windows *windows, uint32_t extent)
{
    const struct tp_window *window = find(windows, extent);
    return window ? window->start : NULL;
}

static bool is_in_use(const struct tp_window *window, const struct tp_slot *slot)
{
    return window->extent && (window->extent == tp_load_relaxed(&slot->input_extent) ||
                              window->extent == tp_load_relaxed(&slot->reply_extent));
}

static void close_window(struct tp_window *window, const struct tp_shm *shm)
{
    tp_unmap_guarded(shm, window->start, tp_extent_size(window->extent));
    *window = (struct tp_window){0};
}

static struct tp_window *oldest_spare(struct tp_window *set, const struct tp_slot *slot)
{
    struct tp_window *oldest = set;
    for (struct tp_window *window = set + 1; window < set + WAYS; window++)
        if (is_in_use(oldest, slot) || (!is_in_use(window, slot) && window->last_use < oldest->last_use))
            oldest = window;
    return oldest;
}

static bool make_sets(struct tp_windows *windows)
{
    struct rlimit limit;
    bool is_limited = getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    windows->set_count = is_limited ? SETS_UNDER_A_LIMIT : SETS;
    return (windows->all = calloc(windows->set_count, WAYS * sizeof *windows->all));
}

static void *map_extent(const struct tp_shm *shm, uint32_t extent)
{
    return tp_map_guarded(shm, shm->fds[TP_FD_ARENA], tp_extent_offset(shm, extent), tp_extent_size(extent));
}

void *tp_window_open(struct tp_windows *windows, const struct tp_shm *shm, const struct tp_slot *slot,
                     uint32_t extent)
{
    if (!windows->all && !make_sets(windows))
        return NULL;
    struct tp_window *window = find(windows, extent);
    if (!window) {
        close_window(window = oldest_spare(set_of(windows, extent), slot), shm);
        void *start = map_extent(shm, extent);
        /* The other windows may hold the address space that this one needs. */
        for (uint32_t i = 0; !start && i < WAYS * windows->set_count; i++) {
            if (windows->all[i].extent && !is_in_use(&windows->all[i], slot)) {
                close_window(&windows->all[i], shm);
                start = map_extent(shm, extent);
            }
        }
        *window = (struct tp_window){.extent = start ? extent : 0, .start = start};
    }
    window->last_use = ++windows->uses;
    return window->start;
}

void tp_windows_destroy(struct tp_windows *windows, const struct tp_shm *shm)
{
    for (uint32_t i = 0; windows->all && i < WAYS * windows->set_count; i++)
        close_window(&windows->all[i], shm);
    free(windows->all);
}
