#include "map/source.h"

#include "cli/report.h"
#include "map/lines.h"

#include <stdlib.h>
#include <string.h>

struct source {
    const struct work *work;
    item_filter *skips;
    void *context;
    struct lines lines;
};

struct source *open_source(const struct work *work, item_filter *skips, void *context)
{
    static struct source source;
    source = (struct source){work, skips, context, open_lines(work->options->separator, longest_input(work))};
    return &source;
}

bool read_source(struct source *source)
{
    return read_lines(&source->lines);
}
bool reads_stdin(const struct source *source)
{
    return !source->lines.has_ended;
}
size_t bytes_read_ahead(const struct source *source)
{
    return bytes_ahead(&source->lines);
}
bool is_source_exhausted(const struct source *source)
{
    return is_exhausted(&source->lines);
}
int64_t items_left(const struct source *source)
{
    return lines_left(&source->lines);
}

static const char *refusal_of(const struct work *work, const struct line *line)
{
    if (work->command && memchr(line->text.at, '\0', line->text.length))
        return "the line holds a NUL byte, which no argument can (a list from find -print0 needs -0)";
    if (!line->is_too_long)
        return NULL;
    return work->command ? "the line is too long for a command's arguments"
                         : "the line is too long for a task, whose limit is 1 GiB";
}

enum taking take_input(struct source *source, struct input **taken)
{
    struct line line;
    if (!take_line(&source->lines, &line))
        return NEEDS_STDIN;
    struct item item = {.line = line.number, .text = line.text};
    if (source->skips && !line.is_too_long && source->skips(source->context, &item))
        return TOOK_NOTHING;
    struct input *input = *taken = must(malloc(sizeof *input + sizeof item));
    *input = (struct input){.line = line.number,
                            .refusal = refusal_of(source->work, &line),
                            .item_count = 1,
                            .length = line.text.length,
                            .storage = must(malloc(line.text.length + 1))};
    item.text.at = memcpy(input->storage, line.text.at, line.text.length);
    input->items[0] = item;
    return TOOK_INPUT;
}

void free_input(struct input *input)
{
    free(input->own_refusal);
    free(input->crash_report);
    free(input->storage);
    free(input);
}
