#include "cli/ids.h"

#include "cli/report.h"
#include "cli/units.h"

#include <stdlib.h>
#include <string.h>

uint64_t id_at(struct bytes ids, size_t i)
{
    uint64_t id;
    memcpy(&id, ids.at + i * sizeof id, sizeof id);
    return id;
}

void add_id(struct buffer *ids, uint64_t id)
{
    buffer_add(ids, &id, sizeof id);
}

int compare_ids(const void *left, const void *right)
{
    uint64_t a = id_at((struct bytes){left, sizeof a}, 0), b = id_at((struct bytes){right, sizeof b}, 0);
    return (a > b) - (a < b);
}

void sort_ids(struct buffer *ids)
{
    struct bytes all = bytes_of(*ids);
    if (id_count(all) == 0)
        return;
    qsort(ids->at, id_count(all), sizeof(uint64_t), compare_ids);
    ids->length = 0;
    for (size_t i = 0; i < id_count(all); i++)
        if (i == 0 || id_at(all, i) != id_at(all, id_count(bytes_of(*ids)) - 1))
            add_id(ids, id_at(all, i));
}

uint64_t parse_job_id(const char *text)
{
    uint64_t id;
    if (!parse_count(text, &id) || id == 0 || id > INT64_MAX)
        die(STATUS_MISUSE, "\"%.200s\" is not a job id", text);
    return id;
}
