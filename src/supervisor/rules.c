/* ThreadPoolExecutor's rules. Runs in the supervisor, with no system calls, so a test can try every case. */
#include "supervisor/rules.h"

#include <sys/param.h>

bool tp_may_add_worker(union tp_ctl ctl, enum tp_bound bound, bool has_first_task, bool queue_empty)
{
    if (ctl.state >= TP_STOP || (ctl.state == TP_SHUTDOWN && (has_first_task || queue_empty)))
        return false;
    return !ctl.paused && ctl.workers < (bound == TP_UP_TO_CORE ? ctl.core : ctl.max);
}

bool tp_may_retire(union tp_ctl ctl, bool timed_out, bool queue_empty)
{
    bool timed = ctl.core_timeout || ctl.workers > ctl.core;
    return (ctl.workers > ctl.max || (timed && timed_out)) && (ctl.workers > 1 || queue_empty);
}

bool tp_needs_replacement(union tp_ctl ctl, bool abrupt, bool queue_empty)
{
    uint32_t least = ctl.core_timeout ? 0 : ctl.core;
    if (least == 0 && !queue_empty)
        least = 1;
    return (abrupt || ctl.workers < least) && tp_may_add_worker(ctl, TP_UP_TO_MAX, false, queue_empty);
}

bool tp_may_terminate(union tp_ctl ctl, bool queue_empty)
{
    return ctl.workers == 0 && (ctl.state == TP_STOP || (ctl.state == TP_SHUTDOWN && queue_empty));
}

bool tp_settings_restart_keep_alive(const tp_settings *before, const tp_settings *after, uint32_t workers)
{
    return (after->core != before->core && workers > after->core) ||
           (after->max != before->max && workers > after->max) ||
           after->core_timeout > before->core_timeout || after->keep_alive_ms < before->keep_alive_ms;
}

uint32_t tp_workers_for_raised_core(uint32_t old_core, uint32_t new_core, uint32_t queued)
{
    return new_core > old_core ? MIN(new_core - old_core, queued) : 0;
}
