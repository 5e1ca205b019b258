/* The settings of a pool that are tpctl's own, and no part of tp_settings. They are options of `start`, fixed
 * while the pool runs, and are kept as a list of strings in the form "--name" or "--name=value". */
#pragma once

#include "cli/bytes.h"
#include "cli/options.h"

/* Adds each setting as `given` has it, or failing that as `otherwise` has it. Defaults are left out, and
 * the order is fixed, so equal settings make equal lists. */
void merge_own_settings(const struct arguments *given, const struct arguments *otherwise,
                        struct buffer *words);

bool has_own_setting(struct bytes words, const char *word);
