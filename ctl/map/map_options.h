/* What map was asked to do. */
#pragma once

#include "cli/options.h"

/* The arguments after one ":::". */
struct argument_list {
    char *const *values;
    size_t count;
};

struct map_options {
    /* Reading. */
    char separator;                    /* of stdin's lines */
    const struct argument_list *lists; /* if there are any, stdin is not read */
    size_t list_count;
    const char *column_separator; /* one character, or NULL */
    bool is_csv, has_header;
    size_t batch_size;  /* -n, or 0 */
    size_t block_bytes; /* 0 without --pipe */

    /* Making a command. */
    char *const *words;      /* CMD as it was given, up to any ":::". NULL with a handler */
    const char *handler;     /* or NULL */
    const char *placeholder; /* -I, or NULL */
    bool is_dry_run;

    /* Running and printing. */
    uint32_t jobs, limit_ms, retries; /* each 0 if not given */
    uint64_t halt_after;              /* or 0 */
    bool halts_now, kills_leftovers, keeps_order, buffers_lines, tags;
    const char *results_path; /* or NULL */
    bool resumes, forces;
};

/* Dies on options that cannot go together. The result lasts until exit. */
const struct map_options *read_map_options(const struct arguments *arguments);
