/* Handler names, as an open-addressed hash table. A task carries its handler's place in it. */
#pragma once

#include "shared/shm.h"

/* tpctl's own handlers. No module can register a name with a space, so none can clash with these. */
#define TP_BUILTIN_MARK ' '

/* The place that has this name, else the free one where it belongs, else -1. */
static inline int tp_name_place(const struct tp_shm *shm, const char *name)
{
    uint32_t hash = 2166136261U;
    for (const char *c = name; *c; c++)
        hash = (hash ^ (unsigned char)*c) * 16777619U;
    for (uint32_t i = 0; i < TP_NAMES; i++) {
        uint32_t place = (hash + i) % TP_NAMES;
        const struct tp_name *entry = &shm->header->names[place];
        if (tp_load(&entry->state) == TP_NAME_UNUSED)
            return (int)place;
        for (size_t at = 0; at < sizeof entry->text && entry->text[at] == name[at]; at++)
            if (name[at] == '\0')
                return (int)place;
    }
    return -1;
}

/* The place of a handler that the pool serves, or -1. */
static inline int tp_name_find(const struct tp_shm *shm, const char *name)
{
    int place = tp_name_place(shm, name);
    return place >= 0 && tp_load(&shm->header->names[place].state) == TP_NAME_SERVED ? place : -1;
}
