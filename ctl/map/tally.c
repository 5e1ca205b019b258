#include "map/tally.h"

#include "cli/report.h"
#include "cli/units.h"
#include "map/halt.h"
#include "os/clock.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    PROGRESS_MS = 200,
    RECALLED_INPUTS = 10, /* the summary names these again, since their messages may have scrolled away */
    SHOWN_BYTES = 300,
};

static struct {
    uint64_t outcomes[TP_LOST + 1], bad, skipped, abandoned;
    char recalled[RECALLED_INPUTS][SHOWN_BYTES + 64];
    uint64_t began, due;
    bool is_terminal[STDERR_FILENO + 1], is_mid_line, has_shown_progress;
    int shown_columns;
} tally;

void start_tally(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        tally.is_terminal[fd] = isatty(fd);
    tally.began = tp_now();
    tally.due = tally.is_terminal[STDERR_FILENO] && !tally.is_terminal[STDIN_FILENO]
                    ? tp_deadline(PROGRESS_MS)
                    : TP_NEVER;
}

void count_ok(void)
{
    tally.outcomes[TP_OK]++;
}

void count_skipped(void)
{
    tally.skipped++;
}

void count_abandoned(void)
{
    tally.abandoned++;
}

/* A long input keeps its end, which is what tells paths apart. complain makes the rest safe to show. */
static void name_input(char *name, size_t room, uint64_t line, struct bytes input)
{
    size_t length = strnlen(input.at, input.length), cut = length > SHOWN_BYTES ? length - SHOWN_BYTES : 0;
    snprintf(name, room, "line %" PRIu64 " \"%s%.*s%s\"", line, cut ? "..." : "", (int)(length - cut),
             input.at + cut, length < input.length ? "..." : "");
}

void count_bad(const struct record *record, struct bytes input)
{
    char name[sizeof *tally.recalled];
    name_input(name, sizeof name, record->id, input);
    if (tally.bad < RECALLED_INPUTS)
        memcpy(tally.recalled[tally.bad], name, sizeof name);
    tally.bad++;
    tally.outcomes[record->state]++;
    hide_progress();
    complain("%s: %s", name, describe_outcome(record->state, record->code, record->signal, record->reason));
}

uint64_t progress_due(void)
{
    return tally.due;
}

static const char *format_seconds(double seconds, char text[UNIT_TEXT_BYTES])
{
    uint64_t whole = (uint64_t)(seconds + 0.5);
    snprintf(text, UNIT_TEXT_BYTES, "%" PRIu64 ":%02u:%02u", whole / 3600, (unsigned)(whole / 60 % 60),
             (unsigned)(whole % 60));
    return text;
}

static double seconds_taken(void)
{
    return (double)(tp_now() - tally.began) / (double)TP_NS_PER_S;
}

static void describe_progress(FILE *out, int64_t left)
{
    char text[UNIT_TEXT_BYTES];
    uint64_t ran = tally.outcomes[TP_OK] + tally.bad, done = ran + tally.skipped,
             total = done + (uint64_t)left;
    double rate = (double)ran / seconds_taken();
    if (left >= 0 && total)
        fprintf(out, "%" PRIu64 "/%" PRIu64 " (%" PRIu64 "%%)", done, total, 100 * done / total);
    else
        fprintf(out, "%" PRIu64 " done", done);
    if (tally.bad)
        fprintf(out, ", %" PRIu64 " bad", tally.bad);
    fprintf(out, ", %.*f/s, ETA %s", rate < 1 ? 2 : rate < 100, rate,
            left >= 0 && ran ? format_seconds((double)left / rate, text) : "unknown");
}

/* Spaces and carriage returns work on every terminal. The cursor rests at the start of the line. */
static void replace_progress(const char *text)
{
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    int columns = (int)strnlen(text, window.ws_col ? window.ws_col - 1U : SIZE_MAX / 2);
    fprintf(stderr, "%-*.*s\r", tally.shown_columns, columns, text);
    tally.shown_columns = columns;
}

void show_progress(int64_t left)
{
    char text[160] = "";
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    tally.due = tp_deadline(PROGRESS_MS);
    FILE *out = tally.is_mid_line || (foreground > 0 && foreground != getpgrp())
                    ? NULL
                    : fmemopen(text, sizeof text, "w");
    if (!out)
        return;
    describe_progress(out, left);
    fclose(out);
    replace_progress(text);
    tally.has_shown_progress = true;
}

void hide_progress(void)
{
    if (tally.shown_columns)
        replace_progress("");
}

void note_written(int fd, char last_byte)
{
    if (tally.is_terminal[fd])
        tally.is_mid_line = last_byte != '\n';
}

static void describe_counts(FILE *out)
{
    char text[UNIT_TEXT_BYTES];
    fprintf(out, "%s%" PRIu64 " ok", is_halting() ? "stopped early: " : "", tally.outcomes[TP_OK]);
    for (int outcome = TP_FAILED; outcome <= TP_LOST; outcome++) {
        uint64_t count = tally.outcomes[outcome] + (outcome == TP_CANCELLED ? tally.abandoned : 0);
        if (count)
            fprintf(out, ", %" PRIu64 " %s", count, state_name(outcome));
    }
    if (tally.skipped)
        fprintf(out, ", %" PRIu64 " skipped as ok before", tally.skipped);
    if (tally.has_shown_progress)
        fprintf(out, ", in %s", format_seconds(seconds_taken(), text));
    for (uint64_t i = 0; i < MIN(tally.bad, RECALLED_INPUTS); i++)
        fprintf(out, "%s%s", i ? ", " : "; not ok: ", tally.recalled[i]);
    if (tally.bad > RECALLED_INPUTS)
        fprintf(out, " and %" PRIu64 " more", tally.bad - RECALLED_INPUTS);
}

bool summarise(void)
{
    char *text = NULL;
    size_t length;
    hide_progress();
    /* `| head` is an ordinary way to end, and a quiet success says nothing. */
    bool is_news = halting_signal() != SIGPIPE && (is_halting() || tally.skipped || tally.has_shown_progress);
    if (tally.bad || is_news) {
        FILE *out = must(open_memstream(&text, &length));
        describe_counts(out);
        fclose(out);
        complain("%s", text);
        free(text);
    }
    return tally.bad == 0;
}
