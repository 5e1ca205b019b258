/* Why a program could not be run. The errno of exec alone can mislead: it says "No such file" of a script
 * that is there. */
#pragma once

#include "runner/spawn.h"

/* For an execvp that failed in that directory and environment. Sets the code, 126 or 127, and the reason. */
void explain_exec_failure(const char *program, int error, const char *cwd, char *const *environment,
                          struct ending *ending);
