/* What the suites share in which the test's process is the pool's host. */
#pragma once

#include "hardship/victims.h"
#include "os/process.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define HOST_PROGRAM BUILD_DIR "/lib/tpool/tpool-host"
#define SETTINGS(...) (&(tp_settings){.size = sizeof(tp_settings), __VA_ARGS__})
#define TASK_OPTIONS(...) (&(tp_task_options){.size = sizeof(tp_task_options), __VA_ARGS__})
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* What the workers are forks of. The first three are started afresh. */
enum kind { THIS_PROGRAM, NAMED_PROGRAM, MODULE_HOST, AFRESH_KINDS, CALLER = AFRESH_KINDS, KINDS };

/* Both serve embedded.c's handlers, given a main that begins with tp_serve(tp_module_init). */
tp_pool_options options_for(int kind);
tp_pool *create(int kind, const tp_settings *settings);

/* With a short grace time, and a queue of that length. */
tp_pool *create_with_one_worker(int kind, uint32_t queue);

/* Runs a task that replies with a pid. */
pid_t pid_from(tp_pool *pool, const char *handler, const char *input);
pid_t supervisor_of(tp_pool *pool);

/* Alive or zombies. A subreaper has all that its pools left behind. */
size_t count_children(void);
size_t count_fds(void);

void signal_tree(pid_t root, int signal);
bool is_readable(int fd, int timeout_ms);
