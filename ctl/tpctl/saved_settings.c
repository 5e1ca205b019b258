#include "tpctl/saved_settings.h"

#include "cli/report.h"
#include "cli/settings.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define SETTINGS_FILE "settings"

/* The file is a `start` command line. Options never change their meaning, so every release can read it. */
void save_settings(const struct tp_plan *plan)
{
    struct buffer words = {0};
    buffer_add_string(&words, "start");
    settings_to_options(&plan->settings, &words);
    for (const char *path = plan->sources.module_paths; *path; path += strlen(path) + 1) {
        buffer_add_string(&words, "--module");
        buffer_add_string(&words, path);
    }
    int fd = openat(plan->dir, SETTINGS_FILE ".new", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0 && write_all(fd, words.at, words.length))
        renameat(plan->dir, SETTINGS_FILE ".new", plan->dir, SETTINGS_FILE);
    close_fd(&fd);
    buffer_free(&words);
}

static void suggest_starting_afresh(void)
{
    suggest("that comes from the last pool: to start afresh, remove the file \"" SETTINGS_FILE
            "\" in its directory");
}

static struct buffer saved_paths;
static tp_settings saved_settings;

void load_saved_settings(int dir, const struct command_spec *start)
{
    static struct arguments saved;
    static struct buffer saved_words;
    int fd = openat(dir, SETTINGS_FILE, O_RDONLY | O_CLOEXEC);
    bool is_whole = fd >= 0 && buffer_read(&saved_words, fd, 1 << 20) && saved_words.length &&
                    bytes_are_strings(bytes_of(saved_words));
    close_fd(&fd);
    if (!is_whole)
        return;
    char **argv = bytes_to_vector(bytes_of(saved_words));
    int argc = 0;
    while (argv[argc])
        argc++;
    suggest_starting_afresh();
    parse_arguments(start, argc, argv, &saved);
    free(argv);
    saved_settings = settings_from_options(&saved);
    modules_from_options(&saved, &saved_paths);
    suggest("%s", "");
}

void restore_saved_settings(struct tp_plan *plan)
{
    tp_settings settings = saved_settings, given = plan->settings;
    tp_settings_merge(&settings, &given);
    /* A --core above the saved max raises max, and a --max below the saved core lowers core. */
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
            suggest_starting_afresh();
}
