/* What becomes of an input that has ended: its output is written whole, then it is recorded and counted. */
#pragma once

#include "map/results.h"
#include "map/work.h"

struct output {
    const struct work *work;
    struct results *results; /* or NULL */
    bool keeps_order;

    STAILQ_HEAD(, input) order; /* with keeps_order, every input that has not been printed */
    uint64_t buffered_count, buffered_bytes, buffered_spool_bytes;
    struct buffer waiting; /* for stdout */
    int errors[STREAMS];   /* after one, that stream gets nothing more */
    bool has_lost_some;    /* then no more inputs are recorded */
    bool is_abandoning;    /* map has cancelled its own tasks */
};

/* For each input, in the list's order. */
void expect_input(struct output *output, struct input *input);

/* Both take the input over. The second is for one that never reached the pool, and leaves no trace. */
void deliver_input(struct output *output, struct input *input, const tp_result *result);
void forget_input(struct output *output, struct input *input);

/* So much is waiting for its turn that no further input should start. */
bool is_backed_up(const struct output *output);

void flush_output(struct output *output);
