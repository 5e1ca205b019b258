/* The job store: one SQLite file in the pool's directory. Whoever holds STORE_LOCK may write it: the keeper,
 * or with no pool a command. Anybody may read it.
 *
 * A failure sticks: later calls do nothing, and the next store_commit or store_check reports it. */
#pragma once

#include "cli/record.h"
#include "jobs/messages.h"
#include "runner/spawn.h"

#define LOST_REASON "the pool ended while it ran"

/* ---- Opening. These set tp_last_error, and migrate an older store. One that is damaged or from a newer
 * release is refused, and left as it is. ---- */

int store_open_to_read(int dir);                                       /* -ENOENT: there is none */
int store_open_to_write(int dir, bool verify, uint64_t lock_deadline); /* -EAGAIN: another has the lock */
void store_close(void);
int store_check(void);

/* Call it before accepting another job. It fails while syncs do, and allocates the reserve file, whose space
 * is given up on a full disk so that accepted jobs can finish. */
int store_prepare_to_add(void);

/* Puts every commit so far on disk, whichever process made it. Call it outside a transaction. */
int store_sync(void);
bool store_is_synced(void);

/* Leaves no earlier form of any record in the store's files. -EBUSY: a reader still needs one. */
int store_empty_log(void);

/* ---- Reading. An id of 0, or false, means that there is no such job. ---- */

enum { NO_SLOT = -1 };

/* What the keeper needs to know of a job. */
struct job {
    uint64_t id, token;
    int state;
    int64_t slot; /* of its task */
    uint32_t retries, retries_used, attempts;
    bool caller_ran, cancel_asked;

    int64_t priority, turn;
    uint32_t slots, gpu_count;
    bool has_needs;      /* of resources or GPUs */
    uint64_t lacked;     /* a lack_bit for each of those that it has been kept waiting for */
    uint32_t slots_held; /* while it runs. Before that, for a run: how many places it is nested in */
    pid_t holder;        /* its worker, or a run's guardian */
};

static inline uint64_t lack_bit(size_t need)
{
    return UINT64_C(1) << need % 64;
}

static inline bool ranks_before(const struct job *job, const struct job *other)
{
    return job->priority != other->priority ? job->priority > other->priority : job->turn < other->turn;
}

bool store_read_job(uint64_t id, struct job *job);
bool store_pack_submission(uint64_t id, struct buffer *packed);

/* The record is valid until the next call. */
bool store_read_record(uint64_t id, struct record *record);

/* Visits the records of those of the jobs that have one, until `visit` returns false. It gets copies, and no
 * transaction is open meanwhile, so it may take its time. */
void store_visit_records(struct bytes ids, bool (*visit)(struct record *record, void *context),
                         void *context);

enum job_set { JOBS_RUNNING, JOBS_RUN_BY_CALLERS, JOBS_UNREPORTED, JOBS_WORTH_RETRYING };

/* These add to a list of ids. A long list takes many short transactions, and so shows no single moment. */
void store_select(enum job_set set, struct buffer *ids);
void store_select_some_waiting(struct buffer *ids);
void store_select_labelled(const char *label, struct buffer *ids);

/* `states` has a bit for each that is wanted, and a NULL label matches all. The second goes from the newest.
 */
void store_select_chosen(const char *label, unsigned states, struct buffer *ids);
void store_select_last(const char *label, unsigned states, size_t count, struct buffer *ids);

void store_select_dependants(uint64_t id, struct buffer *ids); /* unfinished, and by way of others too */
void store_select_ended_by(int64_t unix_ms, struct buffer *ids);
void store_select_latest_failures(size_t count, struct buffer *ids);

/* Likewise for the few jobs above `after` that come next, with a bit in `states` for each state that is
 * wanted. Returns the next page's `after`, or 0 at the end. */
uint64_t store_select_page(unsigned states, uint64_t after, struct buffer *ids);

uint64_t store_next_id(void);
uint64_t store_next_in_pool(uint64_t after); /* queued or running */
uint64_t store_job_with_token(uint64_t token);
uint64_t store_job_with_key(const char *key); /* an unfinished one */
uint64_t store_job_in_slot(uint32_t slot);
bool store_has_unfinished(void);

/* ---- Reading, for the scheduler. Only these give the rows of runs too. ---- */

bool store_read_needs(uint64_t id, struct amounts *needs);
const char *store_read_gpus(uint64_t id, struct buffer *gpus); /* "0,1" or "" */

/* A share is what a queued or running job has of a resource. */
uint64_t store_share(uint64_t id, const char *name);
uint64_t store_promised(const char *name);
uint64_t store_in_use(const char *name);

/* The queued job of lowest rank with a share of that, or of anything that is promised beyond its total. */
uint64_t store_last_sharer(const char *name);
uint64_t store_overdrawn_sharer(const struct amounts *totals);

/* Of the jobs that wait only for resources or room: the best for each set of resources. */
void store_select_line_heads(struct buffer *ids);

void store_select_holders(struct buffer *ids); /* all that run */
void store_select_runs(struct buffer *ids);
void store_select_traded(struct buffer *ids);
uint64_t store_best_queued(void);
uint64_t store_oldest_of_lowest(void); /* queued, and of the lowest priority */
uint32_t store_count_queued_tasks(uint32_t most);
uint64_t store_count_waiting(void);
uint32_t store_reserved_slots(void); /* that those which run hold beyond their own tasks */
uint32_t store_places_awaiting_borrowers(void);
int64_t store_next_time(void); /* that a job waits for, or 0 */

/* ---- What happens to a job. Each belongs between store_begin and store_commit. ---- */

void store_begin(void);
int store_commit(void);

/* Long work is done in slices, a transaction each. Call this before each step, such as changing one job. It
 * returns false once the slice has had its time, or is as much as a full disk can take. */
bool store_take_step(void);
enum { MOST_SLICE_STEPS = 4096 };

/* Whether a commit that gave rc found the disk full, and another try has more room or a smaller slice. */
bool store_should_retry(int rc);

/* If set, it is called for each job that has ended, once that is committed. */
extern void (*store_on_end)(uint64_t id, enum tp_outcome outcome);

/* False only if no job can enter the queue before store_next_time. */
extern bool store_may_have_ready;

/* Only a job that is added as waiting may have unfinished jobs in its --after. */
void store_add(uint64_t id, const struct submission *submission, uint64_t token, int state, int64_t slot);

/* The job is in the queue, as the task in that slot; or with NO_SLOT, it is kept for the next pool's queue.
 */
void store_enqueue(uint64_t id, int64_t slot);

/* The job has lost its task, and waits for its turn again. */
void store_requeue(uint64_t id);

/* Each lets one job wait for its turn: one whose time has come, or one that was set aside because it needs
 * more than the pool had. False if there is none. */
bool store_end_delay(int64_t now_ms);
bool store_take_back(void);
void store_set_aside(uint64_t id);

void store_put_first(uint64_t id); /* if it has none of the scheduling options */
void store_note_lack(uint64_t id, uint64_t lacked);
void store_set_share(uint64_t id, const char *name, uint64_t amount);
void store_edit(uint64_t id, const struct edit *edit);

/* store_trade also notes the job, since its new task's tag can be set only after the commit. */
void store_set_slot(uint64_t id, int64_t slot);
void store_trade(uint64_t id, int64_t slot);
void store_forget_trades(void);
void store_begin_pool(void);

void store_start(uint64_t id, bool by_caller);
void store_hold(uint64_t id, pid_t holder, uint32_t slots, const char *gpus);
void store_note_cost(uint64_t id, const struct ending *ending);
void store_ask_cancel(uint64_t id);

/* Releases or cancels jobs that were to run after one that has ended. Returns false if some are left for the
 * next slice; until they have been settled, no job may be retried or forgotten. */
bool store_settle_dependants(void);
extern bool store_may_have_unsettled;

/* Ends the job for good, and settles as many dependants as the slice has room for. */
void store_end(uint64_t id, enum tp_outcome outcome, int code, int signal, const char *reason);

/* Ends the job, or makes it wait for its next attempt. */
void store_end_attempt(const struct job *job, enum tp_outcome outcome, int code, int signal,
                       const char *reason);

/* store_end_attempt, for a job that its submitter ran. */
void store_end_caller_attempt(uint64_t id, enum tp_outcome outcome, const struct ending *ending);

/* These two are for a job that has ended. One that is not retried gives the holder of its --unique key. */
uint64_t store_retry(uint64_t id);
void store_forget(uint64_t id);

/* With no keeper, a job that was running has ended too, though its record does not say so yet. */
void store_mark_reported(uint64_t id, bool has_keeper);

/* ---- Receipts, by which a repeated request is recognised. They are kept for a day. ---- */

/* It belongs in the transaction that carries the request out. */
void store_add_receipt(uint64_t token, struct bytes answer);

/* Whether the request has been carried out. If so, it adds the answer to `answer`, unless that is NULL. */
bool store_find_receipt(const struct keeper_head *request, struct buffer *answer);

/* A job's record is its submit's receipt. This leaves one in its place, whose answer is the id. */
void store_keep_submit_receipt(uint64_t id);
