/* Process and descriptor utilities, for the supervisor and for tpctl's command runner. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

/* A list of pids or descriptors. */
struct tp_numbers {
    int *at;
    size_t count, room;
};

bool tp_numbers_add(struct tp_numbers *list, int number);
bool tp_numbers_have(const struct tp_numbers *list, int number);
void tp_numbers_free(struct tp_numbers *list);

/* Adds the children of `parent`, zombies too. One that is being reparented meanwhile may be missed. */
void tp_list_children(pid_t parent, struct tp_numbers *children);

/* 0 if the process has no parent or is gone. */
pid_t tp_parent_of(pid_t pid);

/* Whether the process is running, or waiting only for a CPU. */
bool tp_is_runnable(pid_t pid);

/* Adds this process's open descriptors. */
void tp_list_fds(struct tp_numbers *fds);

/* Closes every descriptor from 3 up that is not listed. Allocates nothing, so it is safe after vfork. */
void tp_close_fds_except(const int *kept, size_t count);

/* Default dispositions and an empty mask. Safe after vfork. */
void tp_reset_signals(void);
