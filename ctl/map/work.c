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

static const char *refusal_of(const struct work *work, const struct line *line)
{
    if (work->command && memchr(line->text.at, '\0', line->text.length))
        return "the line holds a NUL byte, which no argument can (a list from find -print0 needs -0)";
    if (!line->is_too_long)
        return NULL;
    return work->command ? "the line is too long for a command's arguments"
                         : "the line is too long for a task, whose limit is 1 GiB";
}

struct input *new_input(const struct work *work, const struct line *line)
{
    struct input *input = must(malloc(sizeof *input + line->text.length));
    *input =
        (struct input){.line = line->number, .refusal = refusal_of(work, line), .length = line->text.length};
    memcpy(input->text, line->text.at, line->text.length);
    return input;
}

void free_input(struct input *input)
{
    free(input->own_refusal);
    free(input->crash_report);
    free(input);
}

struct bytes words_for(const struct work *work, const struct input *input)
{
    static struct buffer words;
    struct bytes rest = work->command->argv, before;
    words.length = 0;
    for (const char *found; (found = find_placeholder(rest));) {
        bytes_take(&rest, (size_t)(found - rest.at) + PLACEHOLDER_BYTES, &before);
        buffer_add(&words, before.at, before.length - PLACEHOLDER_BYTES);
        buffer_add(&words, input->text, input->length);
    }
    buffer_add(&words, rest.at, rest.length);
    return bytes_of(words);
}

struct bytes task_for(const struct work *work, const struct input *input)
{
    static struct buffer task;
    if (!work->command)
        return text_of(input);
    struct command command = *work->command;
    command.argv = words_for(work, input);
    task.length = 0;
    struct map_request request = {{work->owner, input->line}, work->limit_ms, work->kills_leftovers};
    buffer_add(&task, &request, sizeof request);
    command_pack(&command, &task);
    return bytes_of(task);
}
