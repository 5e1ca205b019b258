/* A worker's life, from the moment it is forked. This is all that the supervisor sees of this folder. */
#pragma once

#include "handler/module.h"

_Noreturn void tp_run_worker(struct tp_shm *shm, const struct tp_sources *sources, uint32_t seat,
                             uint32_t generation);
