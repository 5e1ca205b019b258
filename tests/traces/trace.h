/* A trace file, as FORMAT.md describes it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { MOST_TASKS = 256, WORD_BYTES = 64, LINE_BYTES = 1024 };

struct step {
    int line;
    char verb[WORD_BYTES];
    int number;
    char expected[LINE_BYTES]; /* all that follows "=> " */
};

struct scenario {
    char name[WORD_BYTES];
    char settings[LINE_BYTES]; /* as options of `tpctl start` */
    struct step *steps;
    size_t step_count;
};

struct trace {
    struct scenario *scenarios;
    size_t count;
};

/* Exits with a message if the file is not a trace. */
struct trace read_trace(const char *path);
