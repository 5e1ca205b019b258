/* What tpctl needs from the library beyond <tpool.h>. Nothing here is exported or stable. */
#pragma once

#include "handler/module.h"
#include "shared/layout.h"

#include <sys/types.h>

/* ---- Starting a pool. Failures set tp_last_error; -EEXIST: it is running already. ---- */

struct tp_plan {
    const char *name;
    int dir;
    tp_settings settings; /* those not given get their defaults, after `prepare` */
    struct tp_sources sources;
    bool prestart, paused;
    bool detached; /* it keeps none of the caller's descriptors, and what workers print goes to a file */
    bool ends_with_starter;

    /* If set, this program runs beside the pool with the pool's directory and its own listening socket. */
    const char *keeper_program;

    /* These run in the supervisor, and may be NULL. */
    int (*prepare)(struct tp_plan *plan); /* once it holds the pool's lock */
    void (*settings_changed)(const struct tp_plan *plan);
    void (*state_changed)(const struct tp_plan *plan, enum tp_state state);
};

#define TP_KEEPER_ARGUMENT "keep"
enum { TP_KEEPER_DIR_FD = 3, TP_KEEPER_LISTENER_FD };

/* Makes this process the supervisor, and returns when the pool has ended. */
int tp_supervise(struct tp_plan *plan);

/* Starts the supervisor in a process of its own, and returns when the pool takes work. */
int tp_launch(struct tp_plan *plan);

/* ---- For built-in handlers ---- */

/* The task ends as TP_CRASHED with this signal, though its worker lives. */
void tp_task_crashed(tp_task *task, int signal);

/* A slot is reused at once, but a ticket is not, so it tells one task of a job from the next. */
uint32_t tp_task_slot(const tp_task *task);
uint64_t tp_task_ticket(const tp_task *task);

uint64_t tp_task_grace_ms(const tp_task *task);

/* ---- For clients ---- */

/* tp_open, given the pool's directory. The keeper's handle comes with its predecessor's tasks. */
int tp_open_at(int dir, bool as_keeper, tp_pool **pool);

union tp_ctl tp_pool_ctl(const tp_pool *pool);
uint64_t tp_pool_grace_ms(const tp_pool *pool);
enum tp_job_fate tp_pool_job_fate(const tp_pool *pool);

/* A descriptor, to be closed, that becomes readable when a submit may find room or will be refused. */
int tp_watch_for_room(tp_pool *pool);

/* Whoever waits for a queued task in its own poll calls this now and then. See tp_wake_all. */
void tp_nudge(tp_pool *pool);

/* What the policy makes of a task. A negative errno is a refusal. */
enum tp_verdict { TP_ACCEPTED, TP_MUST_WAIT, TP_RUN_HERE, TP_DISCARD };

/* Never waits and runs nothing, but says what the caller should do. A job that is on record already meets no
 * policy: it waits, or gets -ESHUTDOWN. The task's input is the job id. */
int tp_submit_job(tp_pool *pool, const char *handler, uint64_t job, uint32_t timeout_ms, bool on_record,
                  tp_id *id);

/* As tp_submit with TP_BLOCK, except that it leaves the waiting to the caller: -EAGAIN is no rejection, and
 * is not counted as one. */
int tp_offer(tp_pool *pool, const char *handler, const void *in, size_t len, uint32_t timeout_ms, tp_id *id);

/* As tp_cancel, but only if the task has not started. */
bool tp_withdraw(tp_pool *pool, tp_id id);

uint64_t tp_job_of(const tp_pool *pool, tp_id id);
uint64_t tp_ticket_of(const tp_pool *pool, tp_id id);

static inline uint32_t tp_id_slot(tp_id id)
{
    return id & TP_INDEX_MASK;
}

/* The handle's task in that slot, or 0. */
tp_id tp_task_at(const tp_pool *pool, uint32_t slot);

/* Whether tp_submit would find the handler. */
bool tp_pool_serves(const tp_pool *pool, const char *handler);

/* How many slots there are to look at. */
uint32_t tp_pool_slots(const tp_pool *pool);
