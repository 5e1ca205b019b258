/* The file of --results: a JSON object a line. For --resume, it also says which inputs were ok. */
#pragma once

#include "cli/record.h"

struct results;

/* Dies, with the file untouched, if using it would lose something. */
struct results *open_results(const char *path, bool resumes);

/* Whether the input is to be skipped. Each earlier ok record skips one input with the same text. */
bool take_earlier_ok(struct results *results, struct bytes input);

/* `handler` is NULL for a command. The line waits in memory. */
void add_result(struct results *results, const struct record *record, struct bytes input,
                const char *handler);

/* Writes the waiting lines. A failure is reported and halts map, and leaves no part of a line in a file. */
void flush_results(struct results *results);
void drop_unflushed_results(struct results *results);

void close_results(struct results *results);
