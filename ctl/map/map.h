/* tpctl map: a command or a handler for each line of stdin. */
#pragma once

#include "cli/options.h"

int command_map(const struct arguments *arguments);
