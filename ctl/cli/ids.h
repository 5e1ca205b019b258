/* Lists of job ids. They are bytes, so that they travel as they are, and need not be aligned. */
#pragma once

#include "cli/bytes.h"

#include <stdint.h>

static inline size_t id_count(struct bytes ids)
{
    return ids.length / sizeof(uint64_t);
}

uint64_t id_at(struct bytes ids, size_t i);
void add_id(struct buffer *ids, uint64_t id);
int compare_ids(const void *left, const void *right);

/* Sorts them, and drops repeats. */
void sort_ids(struct buffer *ids);

#define FOR_EACH_ID(id, ids)                                                                                 \
    for (uint64_t id##_index = 0, (id); id##_index < id_count(ids) && ((id) = id_at(ids, id##_index), true); \
         id##_index++)

/* Dies unless the text is a valid job id. */
uint64_t parse_job_id(const char *text);
