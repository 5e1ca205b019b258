/* A pool's settings and modules: as options give them, and as saved for a start that resumes jobs. */
#pragma once

#include "common/bytes.h"
#include "common/options.h"
#include "private.h"

/* Only those given are marked. Dies on a value that is malformed or out of range. */
tp_settings settings_from_options(const struct arguments *arguments);

/* Adds the absolute path of each --module, then the empty one that ends the list. */
void modules_from_options(const struct arguments *arguments, struct buffer *paths);

bool is_same_file(const char *path, const char *other_path);

/* The options that would give the marked settings, as a list of strings. */
void settings_to_options(const tp_settings *settings, struct buffer *words);

#define SETUP_FILE "settings"

/* In the supervisor. A failure to save is not worth failing the pool for. */
void save_setup(const struct tp_plan *plan);

/* Reads what was saved, or dies. `start` is that command's description. */
void load_setup(int dir, const struct command_spec *start);

/* Fills in from that whatever the plan does not give. */
void restore_setup(struct tp_plan *plan);

/* If a failure's cause names a saved module, suggests how to start without it. */
void explain_saved_module(const char *cause);
