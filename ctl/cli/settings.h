/* A pool's settings and modules, as options and as text. control/settings.h has the table. */
#pragma once

#include "cli/options.h"
#include "cli/text.h"
#include "control/protocol.h"
#include "control/settings.h"

/* `given` marks the settings that were named. Dies on a value that is malformed or out of range. */
tp_settings settings_from_options(const struct arguments *arguments);
tp_settings settings_of(const struct tp_status *status);

/* The options that would give the marked settings, as a list of strings. */
void settings_to_options(const tp_settings *settings, struct buffer *words);
void add_settings_json(const tp_settings *settings, json_t *object);

/* "core 2, max 4, ...", without those that are off. */
void print_settings(const tp_settings *settings);

/* Adds the absolute path of each --module, then the empty one that ends the list. */
void modules_from_options(const struct arguments *arguments, struct buffer *paths);

bool is_same_file(const char *path, const char *other_path);
