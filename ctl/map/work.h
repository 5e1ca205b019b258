/* What map does to each input, and an input on its way through. */
#pragma once

#include "map/lines.h"
#include "map/map_task.h"

#include <sys/queue.h>

struct work {
    const char *handler;
    const struct command *command; /* with {} where the input goes; NULL for a user's handler */
    uint32_t limit_ms;
    bool kills_leftovers;
    uint64_t owner; /* of a command's spool files */
};

struct input {
    TAILQ_ENTRY(input) in_flow;
    STAILQ_ENTRY(input) in_order;
    uint64_t line;
    tp_id task;
    size_t task_bytes;
    int64_t submitted_ms, ended_ms;
    const char *refusal;              /* why it cannot be run, or NULL */
    char *own_refusal, *crash_report; /* freed with it */
    bool has_named_straggler;

    /* For one that has ended ahead of its turn to be printed. The result's data is its own. */
    bool is_buffered;
    tp_result result;
    uint64_t spooled_bytes;

    size_t length;
    char text[];
};

static inline struct bytes text_of(const struct input *input)
{
    return (struct bytes){input->text, input->length};
}

/* The words, with {} added if none of them holds one. It lasts until exit. */
const struct command *command_template(char *const *words);

/* A longer one could not be run, so its task is never built. */
size_t longest_input(const struct work *work);

struct input *new_input(const struct work *work, const struct line *line);
void free_input(struct input *input);

/* The command's words for that input, and its task's bytes. Each is valid until the next call of either. */
struct bytes words_for(const struct work *work, const struct input *input);
struct bytes task_for(const struct work *work, const struct input *input);
