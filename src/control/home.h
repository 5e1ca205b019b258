/* Where a pool lives: its directory, and the sockets in it. Failures set tp_last_error. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#define TP_SUPERVISOR_SOCKET "sock"
#define TP_LOCK_FILE "lock"
#define TP_LOG_FILE "log"
#define TP_OUTPUT_FILE "output"

/* NULL means $TPOOL_NAME, else "default". */
const char *tp_pool_name(const char *name);
int tp_check_pool_name(const char *name);

/* The directory that holds this user's pools. */
int tp_home_path(char path[PATH_MAX]);

/* Opens a pool's directory, which must be this user's. -ENOENT: there is none, and `create` is false. */
int tp_open_pool_dir(const char *name, bool create);

/* Replaces whatever has that name. The socket is non-blocking. */
int tp_listen(int dir, const char *name, int type);

/* -ENOENT: nobody listens. -EACCES: another user does. */
int tp_connect(int dir, const char *name, int type);

/* The peer's pid as this process sees it (0 if it cannot), or -EACCES if it is another user. */
pid_t tp_peer(int socket);

/* The pid that holds a lock file of the pool (0 if it is in another namespace), or -1 if none does. Never
 * call it in the holder: closing the file would drop the lock. */
pid_t tp_lock_holder(int dir, const char *name);

/* Returns the descriptor that keeps the lock, or -EAGAIN. Children do not inherit an fcntl lock. */
int tp_lock(int dir, const char *name);
