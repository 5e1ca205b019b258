/* Recording the cause of a failure for tp_last_error, and describing how a process ended. */
#pragma once

enum { TP_CAUSE_BYTES = 1024 };

/* Records the cause for this thread, and returns -error. The arguments may include tp_last_error(). */
__attribute__((format(printf, 2, 3))) int tp_fail(int error, const char *format, ...);

/* "exited with code 3" or "was killed by SIGSEGV", from a wait status. Valid until the next call. */
const char *tp_describe_exit(int status);
