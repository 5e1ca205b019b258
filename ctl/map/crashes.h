/* Crash reports in a map, where thousands of inputs may crash alike. */
#pragma once

#include "cli/bytes.h"

#include <stdint.h>

/* What to print for that line's report: a stack in full the first time, and afterwards only the line that had
 * it. Valid until the next call. */
struct bytes describe_crash(uint64_t line, const char *report);
