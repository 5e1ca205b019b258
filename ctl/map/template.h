/* CMD, cut once into text and placeholders, so that nothing an input brings is ever expanded. */
#pragma once

#include "map/map_options.h"
#include "map/reading.h"

#define TOO_LONG_FOR_ARGUMENTS "the line is too long for a command's arguments"

struct template;

/* Dies on a placeholder that cannot work. `header` may be NULL. The result lasts until exit. */
const struct template *parse_template(const struct map_options *options, const struct reading *header);

bool has_slot_number(const struct template *template);

/* The most bytes that the kernel takes in one argument. */
size_t longest_argument(void);

/* Why no command can be made of it, or NULL. It is valid until the next call. */
const char *refusal_by_template(const struct template *template, const struct reading *reading);

/* For -n: how much the kernel allows the items of one command, and how much of that an item takes. */
size_t room_for_items(const struct template *template);
size_t room_taken_by(const struct template *template, const struct item *item);

/* For an input with no refusal. The words are valid until the next call. */
struct bytes fill_template(const struct template *template, const struct input *input);
