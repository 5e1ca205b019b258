/* A place is a task that occupies a worker while its owner, a guardian, runs a command. The worker connects
 * to a socket of the guardian's, which grants the place. A byte from the worker is an interrupt, and if it
 * hangs up the place is lost. */
#pragma once

#include "private.h"
#include "runner/spawn.h"

/* For TP_PLACE_HANDLER. Input: the socket's name. `arg` points to the descriptor of the pool's directory. */
tp_handler handle_place;

struct place {
    tp_pool *pool;
    tp_id task;
    int worker;
};

/* In a guardian. Waits for as long as it takes, whatever the pool's policy; or exits. */
struct place take_place(const char *pool, int dir);

void tell_place_of_straggler(const struct place *place, struct tp_straggler straggler);

/* Ends the task as the command ended. Returns its result, which differs if the pool ended it first. */
tp_result leave_place(const struct place *place, enum tp_outcome outcome, const struct ending *ending);
