/* What map does to each input. */
#pragma once

#include "map/input.h"
#include "map/map_options.h"
#include "map/map_task.h"

struct work {
    const struct map_options *options;
    const char *handler;
    const struct command *command; /* its argv is CMD as it was given; NULL for a user's handler */
    bool uses_slot;                /* CMD has {%} */
    uint64_t owner;                /* of a command's spool files */
};

/* The words, with {} added if none of them holds one. It lasts until exit. */
const struct command *command_template(char *const *words);

/* A longer one could not be run, so its task is never built. */
size_t longest_input(const struct work *work);

/* The command's words for that input, with its slot as {%}. They are valid until the next call. */
struct bytes words_for(const struct work *work, const struct input *input);
