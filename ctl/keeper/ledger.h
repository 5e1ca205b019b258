/* The changes that a job's record goes through. They know nothing of the pool, and all but the first two
 * belong between ledger_begin and ledger_commit. */
#pragma once

#include "jobs/messages.h"
#include "jobs/spawn.h"

#define LOST_REASON "the pool ended while it ran"

enum { NO_SLOT = -1 };

struct job {
    uint64_t id, token, claim;
    int state;
    int64_t slot;
    uint32_t retries, retries_used, attempts;
    bool caller_ran, cancel_asked;
};

/* False if there is no such job. */
bool ledger_read(uint64_t id, struct job *job);

/* The pid of the submitter that is running a job itself (0 in another namespace), or -1 if it is gone. */
pid_t caller_of(int dir, uint64_t token);

/* If set, it hears of each job that has ended, once that is committed. */
extern void (*ledger_on_end)(uint64_t id, enum tp_outcome outcome);

/* Set whenever a job comes to wait for nothing but room or time. While it is false, there is none to look
 * for. */
extern bool ledger_may_have_ready;

void ledger_begin(void);
int ledger_commit(void);

uint64_t ledger_next_id(void);

/* A waiting job is then held back by its needs, and the others must have none. */
void ledger_insert(uint64_t id, const struct submission *submission, uint64_t token, int state, int64_t slot);
void ledger_start(uint64_t id, uint64_t claim, bool by_caller);

/* Ends the job for good, and passes that on to those that need it. */
void ledger_end(uint64_t id, enum tp_outcome outcome, int code, int signal, const char *reason);

/* Ends the job, or makes it wait for its next attempt. */
void ledger_end_attempt(const struct job *job, enum tp_outcome outcome, int code, int signal,
                        const char *reason);

/* For a job that its submitter ran. */
void ledger_conclude(uint64_t id, enum tp_outcome outcome, const struct ending *ending);

void ledger_retry(struct bytes ids);

/* With no ids, it drops the environments that no job uses any more. */
void ledger_forget(int dir, struct bytes ids);

/* With no keeper, jobs that were running have ended too, though their records do not say so yet. */
void ledger_mark_reported(struct bytes ids, bool has_keeper);
