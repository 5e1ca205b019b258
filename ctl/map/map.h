/* tpctl map: a command or a handler for each line of stdin. */
#pragma once

#include "common/options.h"

int command_map(const struct arguments *arguments);
