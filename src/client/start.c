/* tp_start: launches a supervisor and opens its pool. Runs in the client that starts the pool. */
#include "client/pool.h"
#include "control/home.h"
#include "control/settings.h"
#include "control/sized.h"
#include "os/error.h"
#include "os/process.h"

#include <errno.h>
#include <unistd.h>

int tp_start(const char *name, const tp_settings *settings, int (*init)(tp_module *module), tp_pool **pool)
{
    struct tp_plan plan = {.name = tp_pool_name(name), .sources.init = init, .ends_with_starter = true};
    if (!init || !pool)
        return tp_fail(EINVAL, "tp_start needs an init function and a place for the handle");
    *pool = NULL;
    if (settings && TP_IMPORT(&plan.settings, settings) < 0)
        return -EINVAL;
    tp_settings_complete(&plan.settings);
    if (tp_settings_check(&plan.settings) < 0)
        return -EINVAL;

    tp_hold_standard_fds();
    plan.dir = tp_open_pool_dir(plan.name, true);
    if (plan.dir < 0)
        return plan.dir;
    int rc = tp_launch(&plan);
    if (rc == 0 && (rc = tp_open_at(plan.dir, false, pool)) == 0)
        (*pool)->init = init;
    close(plan.dir);
    return rc;
}
