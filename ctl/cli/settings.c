#include "cli/settings.h"

#include "cli/report.h"
#include "cli/units.h"
#include "control/sized.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *policy_name(uint64_t policy)
{
    static const char *const names[] = {"abort", "block", "caller-runs", "discard", "discard-oldest"};
    return policy <= TP_POLICY_DISCARD_OLDEST ? names[policy] : "unknown";
}

static uint64_t policy_value(struct given_option given)
{
    for (uint64_t policy = 0; policy <= TP_POLICY_DISCARD_OLDEST; policy++)
        if (strcasecmp(given.value, policy_name(policy)) == 0)
            return policy;
    die(STATUS_MISUSE,
        "there is no policy \"%.200s\": use abort, block, caller-runs, discard or discard-oldest",
        given.value);
}

/* The library takes more than an option can say, or JSON can hold. */
static uint64_t most_of(const struct tp_setting *setting)
{
    return MIN(setting->most, setting->unit == TP_UNIT_MS ? LONGEST_DURATION_MS : INT64_MAX);
}

static uint64_t parse_value(const struct tp_setting *setting, struct given_option given)
{
    switch (setting->unit) {
    case TP_UNIT_MS:
        return duration_value(given, most_of(setting));
    case TP_UNIT_BYTES:
        return size_value(given);
    case TP_UNIT_FLAG:
        return strcmp(given.name, setting->name) == 0;
    case TP_UNIT_POLICY:
        return policy_value(given);
    default:
        return count_value(given, most_of(setting));
    }
}

static const char *format_value(const struct tp_setting *setting, uint64_t value, char text[UNIT_TEXT_BYTES])
{
    snprintf(text, UNIT_TEXT_BYTES, "%" PRIu64, value);
    return setting->unit == TP_UNIT_MS       ? format_duration(value, text)
           : setting->unit == TP_UNIT_BYTES  ? format_size(value, text)
           : setting->unit == TP_UNIT_POLICY ? policy_name(value)
                                             : text;
}

static bool is_option_for(const struct tp_setting *setting, const char *name)
{
    if (strcmp(name, "jobs") == 0)
        return setting->bit & (TP_SET_CORE | TP_SET_MAX);
    return strcmp(name + (strncmp(name, "no-", 3) == 0 ? 3 : 0), setting->name) == 0;
}

tp_settings settings_from_options(const struct arguments *arguments)
{
    tp_settings settings = {.size = sizeof settings};
    for (size_t i = 0; i < arguments->option_count; i++)
        TP_FOR_EACH_SETTING (setting)
            if (is_option_for(setting, arguments->options[i].name))
                tp_setting_put(&settings, setting, parse_value(setting, arguments->options[i]));
    return settings;
}

tp_settings settings_of(const struct tp_status *status)
{
    tp_settings settings;
    TP_COPY_SIZED(&settings, &status->settings);
    return settings;
}

void settings_to_options(const tp_settings *settings, struct buffer *words)
{
    char text[UNIT_TEXT_BYTES];
    TP_FOR_EACH_SETTING (setting) {
        uint64_t value = MIN(tp_setting_get(settings, setting), most_of(setting));
        if (!(settings->given & setting->bit))
            continue;
        snprintf(text, sizeof text, "--%s%s", setting->unit == TP_UNIT_FLAG && !value ? "no-" : "",
                 setting->name);
        buffer_add_string(words, text);
        if (setting->unit != TP_UNIT_FLAG)
            buffer_add_string(words, format_value(setting, value, text));
    }
}

void add_settings_json(const tp_settings *settings, json_t *object)
{
    TP_FOR_EACH_SETTING (setting) {
        uint64_t value = tp_setting_get(settings, setting);
        json_object_set_new(object, setting->field,
                            setting->unit == TP_UNIT_FLAG ? json_boolean(value)
                            : setting->unit == TP_UNIT_POLICY
                                ? json_string(policy_name(value))
                                : json_integer((json_int_t)MIN(value, INT64_MAX)));
    }
}

void print_settings(const tp_settings *settings)
{
    char text[UNIT_TEXT_BYTES];
    TP_FOR_EACH_SETTING (setting) {
        uint64_t value = tp_setting_get(settings, setting);
        if (setting->unit == TP_UNIT_FLAG && value)
            printf(" with %s", setting->name);
        else if (value || setting->unit < TP_UNIT_COUNT_OR_NONE)
            printf("%s%s %s", setting == tp_setting_table ? "" : ", ", setting->name,
                   format_value(setting, value, text));
    }
}

static bool is_listed(struct bytes paths, const char *path)
{
    for (size_t at = 0; at < paths.length; at += strlen(paths.at + at) + 1)
        if (is_same_file(paths.at + at, path))
            return true;
    return false;
}

bool is_same_file(const char *path, const char *other_path)
{
    struct stat file, other;
    return strcmp(path, other_path) == 0 || (stat(path, &file) == 0 && stat(other_path, &other) == 0 &&
                                             file.st_dev == other.st_dev && file.st_ino == other.st_ino);
}

void modules_from_options(const struct arguments *arguments, struct buffer *paths)
{
    for (size_t i = 0; i < arguments->option_count; i++) {
        const char *path = arguments->options[i].value;
        if (strcmp(arguments->options[i].name, "module") != 0 || is_listed(bytes_of(*paths), path))
            continue;
        if (!*path)
            misuse(arguments, "--module needs a file's name");
        /* Links are not resolved, so that a reload follows one that has been pointed at a new build. */
        if (*path != '/') {
            char *cwd = getcwd(NULL, 0);
            if (!cwd)
                die(STATUS_FAILED, "cannot tell the current directory: %m");
            buffer_add(paths, cwd, strlen(cwd));
            buffer_add(paths, "/", 1);
            free(cwd);
        }
        buffer_add_string(paths, path + (strncmp(path, "./", 2) == 0 ? 2 : 0));
    }
    buffer_add_string(paths, "");
    if (paths->length > TP_MODULE_PATHS_BYTES)
        die(STATUS_MISUSE, "the modules' paths come to over %d bytes", TP_MODULE_PATHS_BYTES);
}
