#include "map/source.h"

#include "cli/report.h"

#include <stdlib.h>
#include <string.h>

struct source {
    const struct work *work;
    struct reader *reader;
    item_filter *skips;
    void *context;

    /* The next input, as far as it has been gathered. */
    struct buffer items;   /* whose texts have lengths, but no places yet */
    struct buffer storage; /* the texts, then any fields */
    size_t count, fields_bytes, room_taken;
    char *refusal;
};

struct source *open_source(const struct work *work, item_filter *skips, void *context)
{
    static struct source source;
    source = (struct source){work, work->reader, skips, .context = context};
    return &source;
}

static void gather(struct source *source, const struct reading *reading)
{
    buffer_add(&source->items, &reading->item, sizeof reading->item);
    buffer_reserve(&source->storage, reading->item.text.length + 1);
    buffer_add(&source->storage, reading->item.text.at, reading->item.text.length);
    /* Those of -n come from a single ":::", and are the same as the texts. */
    if (source->work->options->batch_size <= 1)
        buffer_add(&source->storage, reading->fields.at, source->fields_bytes = reading->fields.length);
    source->refusal = reading->refusal ? must(strdup(reading->refusal)) : NULL;
    source->count++;
}

static bool is_gathered(const struct source *source)
{
    return source->count && (source->refusal || source->count >= source->work->options->batch_size ||
                             is_reader_exhausted(source->reader));
}

static struct input *hand_over(struct source *source)
{
    struct input *input = must(malloc(sizeof *input + source->items.length));
    const char *text = source->storage.at;
    *input = (struct input){.refusal = source->refusal,
                            .own_refusal = source->refusal,
                            .storage = source->storage.at,
                            .length = source->storage.length,
                            .item_count = source->count};
    memcpy(input->items, source->items.at, source->items.length);
    for (size_t i = 0; i < input->item_count; text += input->items[i++].text.length)
        input->items[i].text.at = text;
    input->fields = (struct bytes){text, source->fields_bytes};
    input->line = input->items[0].line;
    source->storage = (struct buffer){0};
    source->items.length = source->count = source->room_taken = 0;
    source->refusal = NULL;
    return input;
}

/* False if it is to be left out. */
static bool vet(const struct source *source, struct reading *reading)
{
    if (reading->refusal)
        return true;
    if (source->skips && source->skips(source->context, &reading->item))
        return false;
    if (source->work->template)
        reading->refusal = refusal_by_template(source->work->template, reading);
    if (reading->refusal && strcmp(reading->refusal, TOO_LONG_FOR_ARGUMENTS) == 0)
        reading->item.text = beginning_of(reading->item.text);
    return true;
}

enum taking take_input(struct source *source, struct input **input)
{
    const struct work *work = source->work;
    struct reading reading;
    *input = NULL;
    if (!is_gathered(source)) {
        enum taking taking = take_reading(source->reader, &reading);
        if (taking != TOOK_INPUT)
            return taking;
        if (!vet(source, &reading))
            return TOOK_NOTHING;
        size_t room = work->options->batch_size ? room_taken_by(work->template, &reading.item) : 0;
        if (source->count && (reading.refusal || source->room_taken + room > room_for_items(work->template)))
            *input = hand_over(source);
        gather(source, &reading);
        source->room_taken += room;
    }
    if (!*input && is_gathered(source))
        *input = hand_over(source);
    return *input ? TOOK_INPUT : TOOK_NOTHING;
}

void free_input(struct input *input)
{
    free(input->own_refusal);
    free(input->crash_report);
    free(input->storage);
    free(input);
}

bool read_source(struct source *source)
{
    return read_lines(&source->reader->lines);
}

bool reads_stdin(const struct source *source)
{
    return !source->reader->lines.has_ended && !is_reader_exhausted(source->reader);
}

size_t bytes_read_ahead(const struct source *source)
{
    return bytes_ahead(&source->reader->lines);
}

bool is_source_exhausted(const struct source *source)
{
    return source->count == 0 && is_reader_exhausted(source->reader);
}

int64_t items_left(const struct source *source)
{
    int64_t unread = readings_left(source->reader);
    return unread < 0 ? -1 : unread + (int64_t)source->count;
}
