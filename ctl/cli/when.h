/* Points in time as people type and read them. They are held as milliseconds since 1970. */
#pragma once

#include "cli/options.h"

/* +DUR, the next local HH:MM[:SS], a local date and time, or an RFC 3339 time. 0 if the option is not given,
 * and else at least 1. Dies on a value that does not name exactly one moment. */
int64_t time_option(const struct arguments *arguments, const char *name);

/* Such as 2031-03-09 14:05:00 +0100, which time_option reads back. */
enum { LOCAL_TIME_BYTES = 48 };
const char *format_local_time(int64_t ms, char text[LOCAL_TIME_BYTES]);
