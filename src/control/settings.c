/* Settings. Runs in the supervisor, and in whoever starts or reconfigures a pool. */
#include "control/settings.h"

#include "os/cpus.h"
#include "os/error.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>

#define ROW(is_fixed, field, bit, name, unit, initial, least, most, help) \
    {#field,                                                              \
     name,                                                                \
     bit,                                                                 \
     TP_UNIT_##unit,                                                      \
     initial,                                                             \
     least,                                                               \
     most,                                                                \
     offsetof(tp_settings, field),                                        \
     sizeof((tp_settings){0}.field),                                      \
     is_fixed},
#define LIVE_ROW(...) ROW(false, __VA_ARGS__)
#define FIXED_ROW(...) ROW(true, __VA_ARGS__)

const struct tp_setting tp_setting_table[] = {TP_SETTINGS(LIVE_ROW, FIXED_ROW){0}};

uint64_t tp_setting_get(const tp_settings *settings, const struct tp_setting *setting)
{
    const void *field = (const char *)settings + setting->offset;
    return setting->width == sizeof(uint32_t) ? *(const uint32_t *)field : *(const uint64_t *)field;
}

void tp_setting_put(tp_settings *settings, const struct tp_setting *setting, uint64_t value)
{
    void *field = (char *)settings + setting->offset;
    if (setting->width == sizeof(uint32_t))
        *(uint32_t *)field = (uint32_t)value;
    else
        *(uint64_t *)field = value;
    settings->given |= setting->bit;
}

void tp_settings_merge(tp_settings *settings, const tp_settings *changes)
{
    TP_FOR_EACH_SETTING (setting)
        if (changes->given & setting->bit)
            tp_setting_put(settings, setting, tp_setting_get(changes, setting));
    settings->given |= changes->given;
}

void tp_settings_complete(tp_settings *settings)
{
    uint32_t given = settings->given;
    settings->size = sizeof *settings;
    TP_FOR_EACH_SETTING (setting)
        if (!(given & setting->bit))
            tp_setting_put(settings, setting, setting->initial);
    if (!(given & TP_SET_CORE)) {
        long cpus = tp_usable_cpus(), most = given & TP_SET_MAX ? settings->max : TP_MAX_WORKERS;
        settings->core = (uint32_t)MIN(cpus, MIN(most, TP_MAX_WORKERS));
    }
    if (!(given & TP_SET_MAX))
        settings->max = MAX(settings->core, 1);
}

int tp_settings_check(const tp_settings *settings)
{
    uint32_t unknown = settings->given;
    TP_FOR_EACH_SETTING (setting) {
        uint64_t value = tp_setting_get(settings, setting);
        if (value < setting->least || value > setting->most)
            return tp_fail(EINVAL, "%s is %" PRIu64 ", but must be %s%" PRIu64 " %s %" PRIu64, setting->name,
                           value, setting->most == 1 ? "" : "from ", setting->least,
                           setting->most == 1 ? "or" : "to", setting->most);
        unknown &= ~setting->bit;
    }
    if (unknown)
        return tp_fail(EINVAL, "unknown setting %#x", unknown);
    if (settings->core > settings->max)
        return tp_fail(EINVAL, "core (%u) is above max (%u)", settings->core, settings->max);
    if (settings->policy == TP_POLICY_DISCARD_OLDEST && settings->queue == 0)
        return tp_fail(EINVAL, "discard-oldest needs a queue to discard from, but queue is 0");
    if (settings->core_timeout && settings->keep_alive_ms == 0)
        return tp_fail(EINVAL, "core-timeout needs a keep-alive above 0");
    return 0;
}
