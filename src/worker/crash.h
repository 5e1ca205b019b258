/* What a worker writes when a signal is about to kill it. */
#pragma once

#include "shm/shm.h"

/* Call it after the inits: a signal for which a sanitizer or a runtime has a handler is left to that. */
void tp_report_crashes(struct tp_seat *seat, struct tp_last_words *last_words);
