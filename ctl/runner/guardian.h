/* A command that tpctl runs itself, for `run` or under caller-runs, has a guardian for its parent:
 *
 *     shell -- tpctl -- guardian -- command -- ...
 *
 * tpctl only passes signals on. The guardian follows the tree from a session of its own, so it outlives a
 * kill of tpctl or of the caller's process group, and ends the tree then. If the guardian is killed, tpctl
 * does that. */
#pragma once

#include "runner/tree.h"

/* Returns only in the guardian. The parent exits as the guardian does. */
void fork_guardian(void);

/* Before the command starts: polls two descriptors, and does not return while tpctl is stopped. Returns 0, or
 * the signal that means not to start at all. */
int await_before_start(struct pollfd fds[2], int timeout_ms);

/* Keeps a place's connections open until tpctl has exited too. */
void share_with_parent(int worker, int handle);

struct guard {
    struct run run;
    /* The command is started as if typed, with these words, unless its output is captured. */
    char *const *words;
    uint64_t grace_ms, memory_bytes;

    /* For one that has a place (see place.h), else NULL. */
    const struct place *place;
};

enum tp_outcome guard_command(const struct guard *guard, struct ending *ending);

/* Whether tpctl has died, so that nobody wants to hear more. */
bool is_guardian_orphaned(void);

/* Makes tpctl exit with 128 plus that signal, or die of a SIGINT that it got too. */
_Noreturn void exit_for_signal(int signal);
