#include "map/crashes.h"

#include "cli/crash.h"
#include "cli/report.h"
#include "map/halt.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A handler that ruins its stack can crash in a new way each time, and must not use up time or memory. */
enum { MOST_RESOLVED = 100, MOST_REMEMBERED = 4096 };

struct stack {
    const char *frames;
    uint64_t first_line;
};

static void *seen;
static size_t seen_count;

static int compare_stacks(const void *left, const void *right)
{
    return strcmp(((const struct stack *)left)->frames, ((const struct stack *)right)->frames);
}

static void remember(struct stack stack)
{
    struct stack *copy = must(malloc(sizeof *copy));
    *copy = (struct stack){must(strdup(stack.frames)), stack.first_line};
    must(tsearch(copy, &seen, compare_stacks));
    seen_count++;
}

struct bytes describe_crash(uint64_t line, const char *report)
{
    static struct buffer text;
    struct stack stack = {strchrnul(report, '\n'), line};
    struct stack *const *earlier = tfind(&stack, &seen, compare_stacks);
    text.length = 0;
    if (earlier) {
        char brief[256];
        snprintf(brief, sizeof brief, "%.*s, with the same stack as line %" PRIu64,
                 (int)(stack.frames - report), report, (*earlier)->first_line);
        add_report_lines(&text, brief);
        return bytes_of(text);
    }
    if (seen_count < MOST_RESOLVED && !halting_signal())
        add_resolved_report(&text, report);
    else
        add_report_lines(&text, report);
    if (seen_count < MOST_REMEMBERED)
        remember(stack);
    return bytes_of(text);
}
