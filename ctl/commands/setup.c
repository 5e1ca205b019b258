#include "commands/setup.h"

#include "common/record.h"
#include "common/report.h"
#include "common/units.h"
#include "shared/settings.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

static uint32_t policy_value(struct given_option given)
{
    for (uint32_t policy = 0; policy <= TP_POLICY_DISCARD_OLDEST; policy++)
        if (strcasecmp(given.value, policy_name(policy)) == 0)
            return policy;
    die(STATUS_MISUSE,
        "there is no policy \"%.200s\": use abort, block, caller-runs, discard or discard-oldest",
        given.value);
}

/* Returns the TP_SET_* bits of what it set. */
static uint32_t apply_option(tp_settings *settings, struct given_option given)
{
#define IF_NAMED(option_name, bits, assignment) \
    if (strcmp(given.name, option_name) == 0) { \
        assignment;                             \
        return bits;                            \
    }
    IF_NAMED("core", TP_SET_CORE, settings->core = (uint32_t)count_value(given, TP_MAX_WORKERS))
    IF_NAMED("max", TP_SET_MAX, settings->max = (uint32_t)count_value(given, TP_MAX_WORKERS))
    IF_NAMED("jobs", TP_SET_CORE | TP_SET_MAX,
             settings->core = settings->max = (uint32_t)count_value(given, TP_MAX_WORKERS))
    IF_NAMED("queue", TP_SET_QUEUE, settings->queue = (uint32_t)count_value(given, TP_MAX_QUEUE))
    IF_NAMED("policy", TP_SET_POLICY, settings->policy = policy_value(given))
    IF_NAMED("core-timeout", TP_SET_CORE_TIMEOUT, settings->core_timeout = 1)
    IF_NAMED("no-core-timeout", TP_SET_CORE_TIMEOUT, settings->core_timeout = 0)
    IF_NAMED("keep-alive", TP_SET_KEEP_ALIVE,
             settings->keep_alive_ms = duration_value(given, LONGEST_DURATION_MS))
    IF_NAMED("grace", TP_SET_GRACE, settings->grace_ms = duration_value(given, LONGEST_DURATION_MS))
    IF_NAMED("max-tasks", TP_SET_MAX_TASKS, settings->max_tasks = count_value(given, INT64_MAX))
    IF_NAMED("memory", TP_SET_MEMORY, settings->memory_bytes = size_value(given))
#undef IF_NAMED
    return 0;
}

tp_settings settings_from_options(const struct arguments *arguments)
{
    tp_settings settings = {.size = sizeof settings};
    for (size_t i = 0; i < arguments->option_count; i++) {
        uint32_t given = apply_option(&settings, arguments->options[i]);
        settings.given |= given;
    }
    return settings;
}

static void add_option(struct buffer *words, bool is_given, const char *name, const char *value)
{
    if (!is_given)
        return;
    buffer_add_string(words, name);
    if (value)
        buffer_add_string(words, value);
}

static const char *format_count(uint64_t count, char text[UNIT_TEXT_BYTES])
{
    snprintf(text, UNIT_TEXT_BYTES, "%" PRIu64, count);
    return text;
}

void settings_to_options(const tp_settings *settings, struct buffer *words)
{
    char text[UNIT_TEXT_BYTES];
    uint32_t given = settings->given;
    add_option(words, given & TP_SET_CORE, "--core", format_count(settings->core, text));
    add_option(words, given & TP_SET_MAX, "--max", format_count(settings->max, text));
    add_option(words, given & TP_SET_QUEUE, "--queue", format_count(settings->queue, text));
    add_option(words, given & TP_SET_POLICY, "--policy", policy_name(settings->policy));
    add_option(words, given & TP_SET_CORE_TIMEOUT,
               settings->core_timeout ? "--core-timeout" : "--no-core-timeout", NULL);
    add_option(words, given & TP_SET_KEEP_ALIVE, "--keep-alive",
               format_duration(MIN(settings->keep_alive_ms, LONGEST_DURATION_MS), text));
    add_option(words, given & TP_SET_GRACE, "--grace",
               format_duration(MIN(settings->grace_ms, LONGEST_DURATION_MS), text));
    add_option(words, given & TP_SET_MAX_TASKS, "--max-tasks",
               format_count(MIN(settings->max_tasks, INT64_MAX), text));
    add_option(words, given & TP_SET_MEMORY, "--memory",
               format_size(MIN(settings->memory_bytes, INT64_MAX), text));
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

/* The file is a `start` command line. Options never change their meaning, so every release can read it. */
void save_setup(const struct tp_plan *plan)
{
    struct buffer words = {0};
    buffer_add_string(&words, "start");
    settings_to_options(&plan->settings, &words);
    for (const char *path = plan->sources.module_paths; *path; path += strlen(path) + 1)
        add_option(&words, true, "--module", path);
    int fd = openat(plan->dir, SETUP_FILE ".new", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0 && write_all(fd, words.at, words.length))
        renameat(plan->dir, SETUP_FILE ".new", plan->dir, SETUP_FILE);
    if (fd >= 0)
        close(fd);
    buffer_free(&words);
}

static void suggest_dropping_setup(void)
{
    suggest("that comes from the last pool: to start afresh, remove the file \"" SETUP_FILE
            "\" in its directory");
}

static struct buffer saved_paths;
static tp_settings saved_settings;

void load_setup(int dir, const struct command_spec *start)
{
    static struct arguments saved;
    static struct buffer saved_words;
    int fd = openat(dir, SETUP_FILE, O_RDONLY | O_CLOEXEC);
    bool is_whole = fd >= 0 && buffer_read(&saved_words, fd, 1 << 20) && saved_words.length &&
                    bytes_are_strings(bytes_of(saved_words));
    if (fd >= 0)
        close(fd);
    if (!is_whole)
        return;
    char **argv = bytes_to_vector(bytes_of(saved_words));
    int argc = 0;
    while (argv[argc])
        argc++;
    suggest_dropping_setup();
    parse_arguments(start, argc, argv, &saved);
    free(argv);
    saved_settings = settings_from_options(&saved);
    modules_from_options(&saved, &saved_paths);
    suggest("%s", "");
}

void restore_setup(struct tp_plan *plan)
{
    tp_settings settings = saved_settings, given = plan->settings;
    tp_settings_merge(&settings, &given);
    /* One of the two that is given takes the other along, as it does its default. */
    if (!(given.given & TP_SET_MAX))
        settings.max = MAX(settings.max, settings.core);
    if (!(given.given & TP_SET_CORE))
        settings.core = MIN(settings.core, settings.max);
    plan->settings = settings;
    if (!*plan->sources.module_paths && saved_paths.length)
        plan->sources.module_paths = saved_paths.at;
}

void explain_saved_module(const char *cause)
{
    for (const char *path = saved_paths.at; path && *path; path += strlen(path) + 1)
        if (strstr(cause, path))
            suggest_dropping_setup();
}
