#include "trace.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *grown(void *array, size_t count, size_t size)
{
    array = reallocarray(array, count, size);
    if (!array)
        err(EXIT_FAILURE, "cannot hold the trace");
    return array;
}

static bool add_scenario(struct trace *trace, const char *line)
{
    char core[8], max[8], queue[8], policy[16], core_timeout[2];
    trace->scenarios = grown(trace->scenarios, ++trace->count, sizeof *trace->scenarios);
    struct scenario *scenario = &trace->scenarios[trace->count - 1];
    *scenario = (struct scenario){0};
    if (sscanf(line,
               "scenario %63s core=%7[0-9] max=%7[0-9] queue=%7[0-9] policy=%15[a-z-] core-timeout=%1[01]",
               scenario->name, core, max, queue, policy, core_timeout) != 6)
        return false;
    snprintf(scenario->settings, sizeof scenario->settings, "--core %s --max %s --queue %s --policy %s %s",
             core, max, queue, policy, core_timeout[0] == '1' ? "--core-timeout" : "--no-core-timeout");
    return true;
}

static bool add_step(struct scenario *scenario, const char *line, int line_number)
{
    scenario->steps = grown(scenario->steps, ++scenario->step_count, sizeof *scenario->steps);
    struct step *step = &scenario->steps[scenario->step_count - 1];
    *step = (struct step){.line = line_number};
    int verb_end;
    char *rest;
    if (sscanf(line, "%63[a-z-]%n", step->verb, &verb_end) != 1)
        return false;
    long number = strtol(line + verb_end, &rest, 10);
    step->number = (int)number;
    return labs(number) < MOST_TASKS && sscanf(rest, " => %1023[^\r\n]", step->expected) == 1;
}

struct trace read_trace(const char *path)
{
    struct trace trace = {0};
    FILE *file = fopen(path, "re");
    if (!file)
        err(EXIT_FAILURE, "%s", path);
    bool in_scenario = false;
    char line[LINE_BYTES], word[WORD_BYTES];
    for (int number = 1; fgets(line, sizeof line, file); number++) {
        if (sscanf(line, "%63s", word) != 1 || word[0] == '#')
            continue;
        if (in_scenario && strcmp(word, "end") == 0)
            in_scenario = false;
        else if (in_scenario ? add_step(&trace.scenarios[trace.count - 1], line, number)
                             : add_scenario(&trace, line))
            in_scenario = true;
        else
            errx(EXIT_FAILURE, "%s:%d: expected a %s", path, number, in_scenario ? "step" : "scenario");
    }
    fclose(file);
    if (in_scenario || trace.count == 0)
        errx(EXIT_FAILURE, "%s: the trace is empty or cut short", path);
    return trace;
}
