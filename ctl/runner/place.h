/* A place is a task that occupies a worker while its owner, a guardian, runs a command. The worker connects
 * to a socket of the guardian's, which grants the place. A byte from the worker is an interrupt, and if it
 * hangs up the place is lost. */
#pragma once

#include "private.h"
#include "runner/spawn.h"

/* For TP_PLACE_HANDLER. Input: a token. `arg` points to the descriptor of the pool's directory. */
tp_handler handle_place;

/* The same, for a task of any handler. The socket is named after the token. */
int hold_place(tp_task *task, int dir, uint64_t token);

struct place {
    tp_pool *pool;
    tp_id task; /* 0 if it is not the guardian's own */
    int listener, worker;
};

/* In a guardian. Waits for as long as it takes, whatever the pool's policy; or exits. */
struct place take_place(const char *pool, int dir);

/* Its steps, for a guardian whose task another process submits. accept_place is false if no worker has
 * called. */
void listen_for_worker(const char *pool, int dir, uint64_t token, struct place *place);
bool accept_place(struct place *place);
void stop_listening(void);

/* Returns whether the first became readable. It exits on a signal that means not to start. */
bool await_in_turn(int fd, int other, int timeout_ms);

void tell_place_of_straggler(const struct place *place, struct tp_straggler straggler);

/* Ends the task as the command ended. Returns its result, which differs if the pool ended it first. */
tp_result leave_place(const struct place *place, enum tp_outcome outcome, const struct ending *ending);
