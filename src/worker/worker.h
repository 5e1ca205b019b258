/* What the supervisor calls of a worker's. */
#pragma once

#include "handler/module.h"

struct tp_worker_plan {
    struct tp_shm *shm;
    const struct tp_sources *sources;
    tp_module *module; /* if it is preloaded */
    uint32_t seat, generation;
    bool reports_crashes; /* the seat's last words are reserved */
};

/* Loads the unwinder, which a signal handler must not do. Forks of this process then need not. */
void tp_prepare_crash_reports(void);

/* In the new process. */
_Noreturn void tp_run_worker(struct tp_worker_plan plan);
