/* One task's worth of the list, on its way through: a line, a row, the lines of -n, or a block of --pipe. */
#pragma once

#include "runner/spawn.h"

#include <stdint.h>
#include <sys/queue.h>
#include <tpool.h>

/* What gets a result of its own, and what --resume skips. */
struct item {
    uint64_t line;     /* where it begins; for a block or a combination, its number from 1 */
    uint64_t offset;   /* of a block, in stdin */
    struct bytes text; /* for a block, its bytes */
};

/* How much of a spool file has been printed, and how much has been searched for a line's end. */
struct followed_stream {
    off_t printed, searched;
};

struct input {
    TAILQ_ENTRY(input) in_flow;
    STAILQ_ENTRY(input) in_order;
    tp_id task;
    size_t task_bytes;
    uint32_t slot; /* {%} */
    int64_t submitted_ms, ended_ms;
    char *crash_report; /* freed with it */
    uint32_t retries;   /* so far */
    bool has_named_straggler, is_withdrawn, is_block_spooled;
    struct followed_stream streams[STREAMS];

    /* For one that has ended ahead of its turn to be printed. The result's data is its own. */
    bool is_buffered;
    tp_result result;
    uint64_t spooled_bytes;

    /* From the source. */
    uint64_t line;       /* the first item's */
    const char *refusal; /* why it cannot be run, or NULL */
    char *own_refusal;   /* freed with it */
    struct bytes fields; /* what the command is made from, as NUL-terminated strings */
    char *storage;       /* of the texts and the fields; freed with it */
    size_t length;       /* of those */
    size_t item_count;   /* more than 1 only with -n */
    struct item items[];
};

static inline struct bytes text_of(const struct input *input)
{
    return input->items[0].text;
}

void free_input(struct input *input);
