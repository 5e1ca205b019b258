/* How tpctl calls on tpool-jobs for its own purposes. */
#pragma once

#include "jobs/spawn.h"

/* Before a pool starts: checks the store of the directory at TP_KEEPER_DIR_FD, or creates it. A failure's
 * cause goes to stdout. */
#define CALL_PREPARE "prepare"
enum { PREPARED_WITH_JOBS = 10 };

/* After a submitter has run its own job: records the outcome that it finds on stdin, pool or no pool. */
#define CALL_CONCLUDE "conclude"

struct conclusion {
    int dir;
    uint32_t outcome;
    uint64_t job;
    struct ending ending;
};
