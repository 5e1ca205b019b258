/* Ways to hurt the test's own processes, and to see that the pool is none the worse. */
#pragma once

#include "control/protocol.h"
#include "jobs/messages.h"
#include "os/io.h"
#include "support/harness.h"

#define WITH_HAZARDS "--module '" MODULE("hazards") "' "
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* For ctest, which then lists the test as skipped. */
enum { EXIT_SKIPPED = 77 };

/* The default pool's directory, and a connection to one of its sockets. */
int pool_dir(void);
int connect_to_pool(const char *socket_name);

/* Valid until the next call. */
const struct tp_status *pool_status(void);

/* Waits until that many workers are idle, and returns the one that gets the next task. */
pid_t await_idle_workers(uint32_t count);

/* A debugger's stop is not reported to the parent, as SIGSTOP is. */
enum freezer { BY_SIGSTOP, BY_DEBUGGER, FREEZERS };
void freeze(pid_t pid, enum freezer how);
void thaw(pid_t pid, enum freezer how);

/* Runs `body` in a child process, with a handle of its own, and then exits without closing it. */
pid_t start_client(void (*body)(tp_pool *pool));
void expect_success_of(pid_t child);
void kill_child(pid_t child);

/* Bytes that depend on the seed and on their place. Free them. */
unsigned char *patterned(size_t length, unsigned seed);
void expect_pattern(tp_result result, size_t length, unsigned seed);
tp_id submit_pattern(tp_pool *pool, size_t length, unsigned seed);

/* One task, there and back. It waits for room. */
void expect_service(tp_pool *pool);

/* The processor time that a process has used. */
uint64_t cpu_ms(pid_t pid);

/* The supervisor or the keeper answers with this text, in its error's cause. Closes the socket. */
void expect_refusal(int socket, const char *cause);
