/* ThreadPoolExecutor's sizing and shutdown decisions, as functions of the ctl word alone. */
#pragma once

#include "shm/word.h"

enum tp_bound { TP_UP_TO_CORE, TP_UP_TO_MAX };

bool tp_may_add_worker(union tp_ctl ctl, enum tp_bound bound, bool has_first_task, bool queue_empty);

/* getTask's question, from a worker that is still counted. */
bool tp_may_retire(union tp_ctl ctl, bool timed_out, bool queue_empty);

/* processWorkerExit's question, once the worker is no longer counted. */
bool tp_needs_replacement(union tp_ctl ctl, bool abrupt, bool queue_empty);

bool tp_may_terminate(union tp_ctl ctl, bool queue_empty);

/* Whether new settings interrupt the idle workers, which starts their keep-alive afresh. */
bool tp_settings_restart_keep_alive(const tp_settings *before, const tp_settings *after, uint32_t workers);

/* How many workers to try to add, up to core, when it rises. */
uint32_t tp_workers_for_raised_core(uint32_t old_core, uint32_t new_core, uint32_t queued);
