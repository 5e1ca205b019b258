/* The first arguments with which tpctl starts tpool-jobs for its own purposes. */
#pragma once

/* Be the keeper. The pool's name follows, and then perhaps this option. */
#define CALL_KEEP "keep"
#define KEEP_WITHOUT_SYNCS "--no-sync"

/* Before a pool starts: check, migrate or create the store of the directory at TP_COMPANION_DIR_FD. A
 * failure's cause goes to stdout. */
#define CALL_PREPARE "prepare"
enum { PREPARED_WITH_JOBS = 10 };

/* Record the struct attempt_end that is on stdin, pool or no pool. */
#define CALL_END_ATTEMPT "conclude"
