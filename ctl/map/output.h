/* What becomes of an input that has ended: its output is written whole, then it is recorded and counted. */
#pragma once

#include "map/printer.h"

struct output {
    const struct work *work;
    struct printer printer;
    bool keeps_order;

    STAILQ_HEAD(, input) order; /* with keeps_order, every input that has not been printed */
    uint64_t buffered_count, buffered_bytes, buffered_spool_bytes;
    bool is_abandoning; /* map has cancelled its own tasks */
};

/* `results` may be NULL. */
void open_output(struct output *output, const struct work *work, struct results *results);

/* For each input, in the list's order. */
void expect_input(struct output *output, struct input *input);

/* Both take the input over. The second is for one that never started, and leaves no trace. */
void deliver_input(struct output *output, struct input *input, const tp_result *result);
void forget_input(struct output *output, struct input *input);

/* So much is waiting for its turn that no further input should start. */
bool is_backed_up(const struct output *output);

/* For --line-buffer: prints a running input's new lines, if it is its turn. True if there are more already.
 */
bool follow_input(struct output *output, struct input *input);

/* Drops the output of an attempt that is not the input's last. */
void discard_attempt(struct output *output, struct input *input, const tp_result *result);
