/* tpctl's commands and options. Its helper programs read the same command line. */
#pragma once

#include "cli/options.h"

#define JOBS_HELPER "tpool-jobs"
#define TOP_HELPER "tpool-top"
#define LINES_HELPER "tpool-lines"

extern const struct program_spec tpctl_spec;

/* One of a program's commands. */
struct command_entry {
    const char *name;
    int (*run)(const struct arguments *arguments);
};

/* `entries` ends in one with no name. Returns the status to exit with. */
int run_entry(const struct command_entry *entries, const struct arguments *arguments);

/* The path of a helper program, valid until the next call. */
const char *helper_path(const char *helper);
_Noreturn void exec_helper(const char *helper, char **argv);
