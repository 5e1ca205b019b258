/* What really became of each task, kept outside the pool. The test, its clients and the workers all map the
 * ledger, and each field has one writer, so any of them may die at any instruction. */
#pragma once

#include "os/atomics.h"

#include <sys/types.h>
#include <tpool.h>

enum { MOST_ENTRIES = 1 << 20, MOST_VICTIMS = 1024, MOST_PAYLOAD_BYTES = 1 << 20 };

enum trait {
    DETACHED = 1 << 0,    /* submitted with no id */
    BLOCKING = 1 << 1,    /* submitted with TP_BLOCK */
    TIMED = 1 << 2,       /* has a short time limit */
    ENDLESS = 1 << 3,     /* runs until it is interrupted */
    STUBBORN = 1 << 4,    /* with ENDLESS: runs until it is killed */
    GATED = 1 << 5,       /* runs until the gates open */
    UNTIL_ASKED = 1 << 6, /* with GATED: or until somebody sleeps for its outcome or its place */
    FAILING = 1 << 7,     /* returns 1 */
    SLOW = 1 << 8,        /* takes a moment */
};

enum answer { UNANSWERED, ACCEPTED, REFUSED };
enum progress { UNSTARTED, STARTED, PAST_GATE, REPLIED };

struct entry {
    /* The submitter writes these. */
    uint32_t traits, input_bytes, reply_bytes;
    pid_t submitter;
    tp_id id;
    enum answer answer;
    enum tp_outcome outcome;
    bool has_outcome, is_cancelled, is_released;

    /* The handler writes these. */
    _Atomic uint32_t runs;
    _Atomic pid_t runner;
    _Atomic enum progress progress;
};

struct ledger {
    _Atomic uint32_t count;
    atomic_bool gates_open;
    atomic_int cue; /* for the test and its clients to take turns by */

    /* The test writes these. */
    bool may_discard, was_stopped_now;
    uint32_t victim_count, worker_kills;
    pid_t victims[MOST_VICTIMS];

    atomic_bool is_broken;
    char breach[256];
    struct entry entries[MOST_ENTRIES];
};

extern struct ledger *ledger;

/* Maps the ledger, or empties it. */
void reset_ledger(void);

void record_kill(pid_t victim, bool is_worker);

/* For a client or a handler that sees a promise broken. It exits, and the test reports the breach. */
__attribute__((format(printf, 1, 2))) _Noreturn void breach(const char *format, ...);

/* Once the pool is at rest: NULL if every task was treated as promised, else what went wrong. */
const char *audit_ledger(void);
