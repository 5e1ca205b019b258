/* Makes inputs of the list's items: leaves out those that are done, refuses those that cannot run, and
 * gathers several for -n. It never blocks. */
#pragma once

#include "map/work.h"

struct source;

/* Asked once about each item that could run, in order. True leaves it out. */
typedef bool item_filter(void *context, const struct item *item);

/* It lasts until exit. `skips` may be NULL. */
struct source *open_source(const struct work *work, item_filter *skips, void *context);

/* Reads once, so call it when stdin is ready. False sets errno. */
bool read_source(struct source *source);

/* After TOOK_INPUT, the input is the caller's to free. */
enum taking take_input(struct source *source, struct input **input);

/* Whether stdin has yet to end, and how much of it has been read but not taken. */
bool reads_stdin(const struct source *source);
size_t bytes_read_ahead(const struct source *source);

bool is_source_exhausted(const struct source *source);

/* About how many items have yet to be taken, or -1 if there is no telling. */
int64_t items_left(const struct source *source);
