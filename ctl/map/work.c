#include "map/work.h"

#include "cli/report.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define PLACEHOLDER "{}"
enum { PLACEHOLDER_BYTES = sizeof PLACEHOLDER - 1 };

static const char *find_placeholder(struct bytes words)
{
    return memmem(words.at, words.length, PLACEHOLDER, PLACEHOLDER_BYTES);
}

const struct command *command_template(char *const *words)
{
    static struct command command;
    struct buffer argv = {0};
    command = *command_from_here(words);
    if (!find_placeholder(command.argv)) {
        buffer_add(&argv, command.argv.at, command.argv.length);
        buffer_add_string(&argv, PLACEHOLDER);
        command.argv = bytes_of(argv);
    }
    return &command;
}

/* How long an input can be, if the text must fit in `room` with it in place of each {}. */
static size_t longest_within(struct bytes text, size_t room)
{
    size_t count = 0, fixed = text.length;
    for (const char *found; (found = find_placeholder(text)); count++)
        bytes_take(&text, (size_t)(found - text.at) + PLACEHOLDER_BYTES, &(struct bytes){0});
    fixed -= count * PLACEHOLDER_BYTES;
    return count ? (room - MIN(fixed, room)) / count : SIZE_MAX;
}

size_t longest_input(const struct work *work)
{
    if (!work->command)
        return TP_MAX_PAYLOAD;
    /* The kernel's MAX_ARG_STRLEN, which includes the NUL. */
    const size_t argument_bytes = 32 * (size_t)getpagesize() - 1;
    struct bytes words = work->command->argv;
    /* ARG_MAX follows the stack's limit, and the command's is at most this process's. */
    size_t longest = longest_within(words, (size_t)sysconf(_SC_ARG_MAX));
    for (const char *word = words.at; word < words.at + words.length; word += strlen(word) + 1)
        longest = MIN(longest, longest_within((struct bytes){word, strlen(word)}, argument_bytes));
    return longest;
}

struct bytes words_for(const struct work *work, const struct input *input)
{
    static struct buffer words;
    struct bytes rest = work->command->argv, before;
    words.length = 0;
    for (const char *found; (found = find_placeholder(rest));) {
        bytes_take(&rest, (size_t)(found - rest.at) + PLACEHOLDER_BYTES, &before);
        buffer_add(&words, before.at, before.length - PLACEHOLDER_BYTES);
        buffer_add(&words, text_of(input).at, text_of(input).length);
    }
    buffer_add(&words, rest.at, rest.length);
    return bytes_of(words);
}
