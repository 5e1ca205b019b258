/* What map does to each input. */
#pragma once

#include "map/map_task.h"
#include "map/reader.h"
#include "map/template.h"

struct work {
    const struct map_options *options;
    struct reader *reader;
    const char *handler;
    const struct command *command;   /* its argv is CMD as it was given; NULL for a user's handler */
    const struct template *template; /* likewise NULL */
    bool uses_slot;                  /* CMD has {%} */
    uint64_t owner;                  /* of a command's spool files */
};

/* The command's words for that input, with its slot as {%}. They are valid until the next call. */
static inline struct bytes words_for(const struct work *work, const struct input *input)
{
    return fill_template(work->template, input);
}
