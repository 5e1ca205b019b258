/* Transactions, and how much of a long piece of work goes into one. Runs in whichever process holds the
 * store's lock. */
#include "store/connection.h"

#include "os/clock.h"
#include "os/fault.h"

#include <errno.h>
#include <sys/param.h>

enum { SLICE_MS = 10, LEAST_STEPS = 32 };

struct end {
    uint64_t id;
    enum tp_outcome outcome;
};

void (*store_on_end)(uint64_t id, enum tp_outcome outcome);

static sqlite3_stmt *rollback; /* prepared beforehand, since there may be no memory for it by then */
static struct buffer ends;
static uint64_t slice_ends_at;
static size_t steps, most_steps = MOST_SLICE_STEPS;
static bool may_fit_now, had_unsettled;

void store_begin(void)
{
    ends.length = steps = 0;
    had_unsettled = store_may_have_unsettled;
    slice_ends_at = tp_deadline(SLICE_MS);
    rollback = QUERY("ROLLBACK");
    SQL("BEGIN IMMEDIATE");
}

bool store_take_step(void)
{
    bool has_room = !store.error && steps < most_steps && (steps < LEAST_STEPS || tp_now() < slice_ends_at);
    steps += has_room;
    return has_room;
}

void announce_after_commit(uint64_t id, enum tp_outcome outcome)
{
    buffer_add(&ends, &(struct end){id, outcome}, sizeof(struct end));
}

/* A transaction has to fit the log, which cannot grow on a full disk. So the reserve goes to the log only if
 * a single step does not fit. */
static bool make_next_try_fit(void)
{
    bool can_halve = steps > 1;
    most_steps = can_halve ? steps / 2 : most_steps;
    return make_room(!can_halve) || can_halve;
}

int store_commit(void)
{
    TP_FAULT_POINT("store.before_commit");
    SQL("COMMIT");
    TP_FAULT_POINT("store.committed");
    may_fit_now = false;
    if (store.error) {
        sqlite3_step(rollback);
        sqlite3_reset(rollback);
        store_may_have_unsettled = had_unsettled;
        may_fit_now = store.error == -ENOSPC && make_next_try_fit();
        return store_check();
    }
    if (steps == most_steps)
        most_steps = MIN(2 * most_steps, (size_t)MOST_SLICE_STEPS);
    for (size_t at = 0; store_on_end && at < ends.length; at += sizeof(struct end)) {
        const struct end *end = (const struct end *)(ends.at + at);
        store_on_end(end->id, end->outcome);
    }
    return 0;
}

bool store_should_retry(int rc)
{
    bool should_retry = rc == -ENOSPC && may_fit_now;
    may_fit_now = false;
    return should_retry;
}
