#include "tpctl/own_settings.h"

#include <string.h>

/* A row here is all that it takes for an option of `start` to be saved, restored and compared. */
static const struct own_setting {
    const char *name;
    const char *undoing; /* the option that gives the default back, or NULL */
    bool repeats;        /* else the last one counts */
} own_settings[] = {
    {.name = "no-sync", .undoing = "sync"},
    {.name = "preload", .undoing = "no-preload"},
};

/* Returns whether the arguments say anything about the setting. */
static bool add_setting(const struct own_setting *setting, const struct arguments *arguments,
                        struct buffer *words)
{
    size_t start = words->length;
    bool is_given = false;
    for (size_t i = 0; i < arguments->option_count; i++) {
        struct given_option given = arguments->options[i];
        bool sets = strcmp(given.name, setting->name) == 0;
        bool undoes = setting->undoing && strcmp(given.name, setting->undoing) == 0;
        is_given |= sets || undoes;
        if (undoes || (sets && !setting->repeats))
            words->length = start;
        if (!sets)
            continue;
        buffer_add(words, "--", 2);
        buffer_add(words, given.name, strlen(given.name));
        if (*given.value)
            buffer_add(words, "=", 1);
        buffer_add_string(words, given.value);
    }
    return is_given;
}

void merge_own_settings(const struct arguments *given, const struct arguments *otherwise,
                        struct buffer *words)
{
    for (size_t i = 0; i < sizeof own_settings / sizeof *own_settings; i++)
        if (!add_setting(&own_settings[i], given, words))
            add_setting(&own_settings[i], otherwise, words);
}

bool has_own_setting(struct bytes words, const char *word)
{
    for (size_t at = 0; at < words.length; at += strlen(words.at + at) + 1)
        if (strcmp(words.at + at, word) == 0)
            return true;
    return false;
}
