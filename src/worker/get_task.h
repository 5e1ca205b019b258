/* Where a worker's next task comes from, and when it leaves instead. */
#pragma once

#include "shm/shm.h"

struct tp_worker {
    struct tp_shm *shm;
    struct tp_seat *seat;
    uint32_t number, generation;
    uint64_t completed;

    union tp_ctl ctl; /* as last seen */
    bool may_take;    /* that ctl word lets it take queued tasks */
    bool idle;        /* its bit in header.idle may be set */
    uint32_t streak;  /* tasks since it last found none */
    uint8_t submitter_cpu;

    uint64_t idle_since; /* for keep-alive; 0 until it first sleeps */
    bool told_to_stay;
};

struct tp_claim {
    uint32_t index;
    uint64_t word;
};

/* Returns once the worker owns a RUNNING task, or exits. */
struct tp_claim tp_get_task(struct tp_worker *worker);

/* Tells submitters that the worker is ready for a task. */
void tp_worker_mark_idle(struct tp_worker *worker);

_Noreturn void tp_worker_leave(struct tp_worker *worker, enum tp_stage why);
