/* The two ends of a `call`, which tpctl and tpool-bridge have in common. */
#pragma once

#include "cli/bytes.h"

#include <tpool.h>

/* Reads stdin, or dies. */
void read_call_input(struct buffer *input, size_t limit);

/* Prints the reply, names an outcome that is not ok, and returns the status to exit with. `shortage`
 * is from tp_shortage. */
int report_call(const char *handler, const tp_result *result, const char *shortage);
