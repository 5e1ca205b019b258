/* What tpool-bridge's two commands have in common. */
#pragma once

#include "cli/options.h"

/* The names in Redis, which other clients rely on. */
#define STREAM_PREFIX "tpool:"
#define RESULT_INFIX ":result:"
#define GROUP "tpool"

/* Two 64-bit numbers and a dash. */
enum { ENTRY_ID_BYTES = 42 };

/* How long Redis may be silent before its connection counts as broken. */
enum { LEAST_IO_TIMEOUT_MS = 2000, MOST_IO_TIMEOUT_MS = 10000 };

int command_serve(const struct arguments *arguments);
int command_call(const struct arguments *arguments);

/* From now on the signals that ask a program to end come through this signalfd, unless they are ignored. */
int catch_stop_signals(void);
void release_stop_signals(void);
