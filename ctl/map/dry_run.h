/* --dry-run, which needs no pool. */
#pragma once

#include "map/source.h"

/* Prints each input's command, and names on stderr those that have none. Returns the exit status. */
int print_commands(const struct work *work, struct source *source);
