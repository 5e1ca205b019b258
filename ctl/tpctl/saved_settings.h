/* The settings and modules that a pool saves, for a start that resumes its jobs. */
#pragma once

#include "cli/options.h"
#include "private.h"

/* In the supervisor. A failure to save is not worth failing the pool for. */
void save_settings(const struct tp_plan *plan);

/* Reads what was saved, or dies. `start` is that command's description. */
void load_saved_settings(int dir, const struct command_spec *start);

/* Fills in from that whatever the plan does not give. */
void restore_saved_settings(struct tp_plan *plan);

/* If a failure's cause names a saved module, suggests how to start without it. */
void explain_saved_module(const char *cause);
