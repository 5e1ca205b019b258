/* The forms of the keeper's messages. */
#include "jobs/messages.h"

#include <stdlib.h>
#include <string.h>

struct packed_head {
    uint32_t timeout_ms, retries, runs_here, label_bytes, key_bytes, after_bytes;
};

static uint32_t string_bytes(const char *string)
{
    return string ? (uint32_t)strlen(string) + 1 : 0;
}

void submission_pack(const struct submission *submission, struct buffer *out)
{
    struct packed_head head = {
        .timeout_ms = submission->timeout_ms,
        .retries = submission->retries,
        .runs_here = submission->runs_here,
        .label_bytes = string_bytes(submission->label),
        .key_bytes = string_bytes(submission->unique_key),
        .after_bytes = (uint32_t)submission->after.length,
    };
    buffer_add(out, &head, sizeof head);
    buffer_add(out, submission->label, head.label_bytes);
    buffer_add(out, submission->unique_key, head.key_bytes);
    buffer_add(out, submission->after.at, head.after_bytes);
    command_pack(&submission->command, out);
}

static bool take_string(struct bytes *rest, size_t length, const char **string)
{
    struct bytes part;
    *string = length ? rest->at : NULL;
    return length <= MOST_LABEL_BYTES + 1 && bytes_take(rest, length, &part) && bytes_are_strings(part);
}

bool submission_unpack(struct bytes packed, struct submission *submission)
{
    struct packed_head head;
    if (!bytes_take_copy(&packed, &head, sizeof head))
        return false;
    *submission = (struct submission){
        .timeout_ms = head.timeout_ms, .retries = head.retries, .runs_here = head.runs_here};
    return take_string(&packed, head.label_bytes, &submission->label) &&
           take_string(&packed, head.key_bytes, &submission->unique_key) &&
           head.after_bytes % sizeof(uint64_t) == 0 &&
           bytes_take(&packed, head.after_bytes, &submission->after) &&
           command_unpack(packed, &submission->command);
}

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
