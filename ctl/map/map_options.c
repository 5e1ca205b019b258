#include "map/map_options.h"

#include "bounds.h"
#include "cli/report.h"

#include <stdlib.h>
#include <string.h>
#include <tpool.h>

#define LIST_MARK ":::"

enum { DEFAULT_BLOCK_BYTES = 1 << 20, MOST_RETRIES = 1000000 };

static const struct {
    const char *one, *other, *reason;
} conflicts[] = {
    {"--handler", "--kill-leftovers", "it is for commands"},
    {"--handler", "--colsep", "a handler gets the whole line"},
    {"--handler", "--csv", "a handler gets the whole line"},
    {"--handler", "--header", "a handler gets the whole line"},
    {"--handler", "-n", "a handler gets one input at a time"},
    {"--handler", "-I", "there is no command to put the input in"},
    {"--handler", "--dry-run", "there is no command to print"},
    {"--handler", "--line-buffer", "a handler's reply comes in one piece"},
    {"--pipe", "--colsep", "a block is not split into fields"},
    {"--pipe", "--csv", "a block is not split into fields"},
    {"--pipe", "--header", "a block is not split into fields"},
    {"--pipe", "-n", "a block is measured in bytes, with --block"},
    {"--pipe", LIST_MARK, "blocks are cut from stdin"},
    {"-n", "--colsep", "a command takes the fields of one row"},
    {"-n", "--csv", "a command takes the fields of one row"},
    {"-n", "--header", "a command takes the fields of one row"},
    {LIST_MARK, "--colsep", "each " LIST_MARK " is one field already"},
    {LIST_MARK, "--csv", "each " LIST_MARK " is one field already"},
    {LIST_MARK, "--header", "its fields are {1}, {2} and so on"},
    {"-I", "--header", "with -I, {name} is plain text"},
    {"--halt", "--halt-now", "running inputs either finish or are cancelled"},
    {"--retries", "--line-buffer", "an earlier attempt's lines would be printed already"},
    {"--pipe", "--tag", "a block has no name"},
};

static const struct {
    const char *one, *other;
} needs[] = {
    {"--module", "--handler"},
    {"--resume", "--results"},
    {"--force", "--resume"},
    {"--block", "--pipe"},
};

static bool is_given(const struct arguments *arguments, const struct map_options *options, const char *name)
{
    if (strcmp(name, LIST_MARK) == 0)
        return options->list_count;
    return option(arguments, name[1] == '-' ? name + 2 : name[1] == 'n' ? "max-args" : "replace");
}

static void check_pairs(const struct arguments *arguments, const struct map_options *options)
{
    for (size_t i = 0; i < sizeof conflicts / sizeof *conflicts; i++)
        if (is_given(arguments, options, conflicts[i].one) &&
            is_given(arguments, options, conflicts[i].other))
            misuse(arguments, "%s cannot go with %s: %s", conflicts[i].other, conflicts[i].one,
                   conflicts[i].reason);
    for (size_t i = 0; i < sizeof needs / sizeof *needs; i++)
        if (is_given(arguments, options, needs[i].one) && !is_given(arguments, options, needs[i].other))
            misuse(arguments, "%s needs %s", needs[i].one, needs[i].other);
    if (options->list_count > 1 && (options->handler || options->batch_size))
        misuse(arguments, "%s cannot go with more than one " LIST_MARK ": a combination has several fields",
               options->handler ? "--handler" : "-n");
}

/* GNU parallel's, which would otherwise be taken for inputs. */
static bool is_other_list_mark(const char *word)
{
    return strcmp(word, ":::+") == 0 || strcmp(word, "::::") == 0 || strcmp(word, "::::+") == 0;
}

/* Cuts the operands at each ":::", into CMD and the lists. */
static void split_operands(const struct arguments *arguments, struct map_options *options)
{
    struct argument_list *lists = must(calloc(arguments->operand_count + 1, sizeof *lists));
    char **words = must(calloc(arguments->operand_count + 1, sizeof *words));
    for (size_t i = 0; i < arguments->operand_count; i++) {
        char *word = arguments->operands[i];
        if (!options->placeholder && is_other_list_mark(word))
            misuse(arguments,
                   "map has no %s: give the list on stdin, with --colsep for several columns, or give -I {} "
                   "to pass it as text",
                   word);
        if (!options->placeholder && strcmp(word, LIST_MARK) == 0)
            lists[options->list_count++].values = arguments->operands + i + 1;
        else if (options->list_count)
            lists[options->list_count - 1].count++;
        else
            words[i] = word;
    }
    options->lists = lists;
    options->words = words[0] ? words : NULL;
    if (!options->words)
        free(words);
}

static uint64_t positive_option(const struct arguments *arguments, const char *name, const char *shown,
                                uint64_t most)
{
    if (count_option(arguments, name, most, 1) == 0)
        misuse(arguments, "%s needs at least 1", shown);
    return count_option(arguments, name, most, 0);
}

static size_t block_option(const struct arguments *arguments)
{
    const char *value = option(arguments, "block");
    uint64_t bytes = value ? size_value((struct given_option){"block", value}) : DEFAULT_BLOCK_BYTES;
    if (bytes == 0 || bytes > TP_MAX_PAYLOAD / 2)
        misuse(arguments, "--block needs a size from 1 to 512M, not \"%.200s\"", value);
    return option(arguments, "pipe") ? bytes : 0;
}

static const char *column_separator_option(const struct arguments *arguments)
{
    const char *value = option(arguments, "colsep");
    bool is_csv = option(arguments, "csv");
    if (!value)
        return is_csv ? "," : NULL;
    if (strcmp(value, "\\t") == 0)
        return "\t";
    size_t length = *value != '\0';
    while (!is_csv && (*value & 0xc0) == 0xc0 &&
           (value[length] & 0xc0) == 0x80) /* the rest of it, in UTF-8 */
        length++;
    if (length == 0 || value[length])
        misuse(arguments, "--colsep needs one %scharacter, or \\t for a tab, not \"%.200s\"",
               is_csv ? "ASCII " : "", value);
    if (is_csv && strchr("\"\r\n", *value))
        misuse(arguments, "--colsep cannot be a quote or a line's end with --csv");
    if (*value == '\n' && !option(arguments, "null"))
        misuse(arguments, "--colsep can be a newline only with -0");
    return value;
}

const struct map_options *read_map_options(const struct arguments *arguments)
{
    static struct map_options options;
    options = (struct map_options){
        .separator = option(arguments, "null") ? '\0' : '\n',
        .column_separator = column_separator_option(arguments),
        .is_csv = option(arguments, "csv"),
        .has_header = option(arguments, "header"),
        .batch_size = positive_option(arguments, "max-args", "-n", UINT32_MAX),
        .block_bytes = block_option(arguments),
        .handler = option(arguments, "handler"),
        .placeholder = option(arguments, "replace"),
        .is_dry_run = option(arguments, "dry-run"),
        .jobs = (uint32_t)positive_option(arguments, "jobs", "-j", TP_MAX_WORKERS),
        .limit_ms = time_limit_option(arguments),
        .retries = (uint32_t)count_option(arguments, "retries", MOST_RETRIES, 0),
        .halt_after = positive_option(arguments, "halt", "--halt", UINT32_MAX) +
                      positive_option(arguments, "halt-now", "--halt-now", UINT32_MAX),
        .halts_now = option(arguments, "halt-now"),
        .kills_leftovers = option(arguments, "kill-leftovers"),
        .keeps_order = option(arguments, "keep-order"),
        .buffers_lines = option(arguments, "line-buffer"),
        .tags = option(arguments, "tag"),
        .results_path = option(arguments, "results"),
        .resumes = option(arguments, "resume"),
        .forces = option(arguments, "force"),
    };
    split_operands(arguments, &options);
    if (!options.handler && !options.words)
        misuse(arguments, "map needs CMD... or --handler H");
    if (options.handler && options.words)
        misuse(arguments, "map takes a command or --handler, but got both (\"%.200s\")", options.words[0]);
    if (options.results_path && !*options.results_path)
        misuse(arguments, "--results needs a file's name");
    if (options.placeholder && !*options.placeholder)
        misuse(arguments, "-I needs the text that stands for the input, such as {}");
    check_pairs(arguments, &options);
    return &options;
}
