#include "top/canvas.h"

#include "cli/report.h"

#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <wchar.h>

enum { EIGHTHS = 8 };

static const struct {
    short color;
    attr_t attributes;
} styles[] = {
    [STYLE_PLAIN] = {-1, A_NORMAL},         [STYLE_FAINT] = {-1, A_DIM},
    [STYLE_LABEL] = {-1, A_BOLD},           [STYLE_BAR] = {COLOR_CYAN, A_REVERSE},
    [STYLE_GOOD] = {COLOR_GREEN, A_NORMAL}, [STYLE_BUSY] = {COLOR_YELLOW, A_NORMAL},
    [STYLE_BAD] = {COLOR_RED, A_BOLD},
};

static bool has_unicode, has_color;

void close_canvas(void)
{
    if (!isendwin())
        endwin();
}

void open_canvas(void)
{
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) {
        suggest("for a script or a file, use: %s status", tpctl_here);
        die(STATUS_MISUSE, "top needs a terminal");
    }
    setlocale(LC_CTYPE, "");
    has_unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    /* An exported LINES or COLUMNS would fix the size for good. */
    unsetenv("LINES");
    unsetenv("COLUMNS");
    bool is_known = newterm(NULL, stdout, stdin);
    if (is_known)
        atexit(close_canvas);
    if (!is_known || !tigetstr("cup")) {
        const char *type = getenv("TERM");
        if (is_known)
            close_canvas();
        die(STATUS_FAILED, "top cannot draw on a terminal of type \"%.100s\": check TERM", type ? type : "");
    }
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    has_color = has_colors() && start_color() == OK && use_default_colors() == OK;
    for (size_t style = 1; has_color && style < sizeof styles / sizeof *styles; style++)
        init_pair((short)style, styles[style].color, -1);
}

static void use_style(enum style style)
{
    attr_set(styles[style].attributes, has_color ? (short)style : 0, NULL);
}

/* Whatever this locale cannot show becomes a question mark. Returns how many characters there are. */
static int widen(const char *text, wchar_t wide[CELL_BYTES])
{
    int count = 0;
    for (size_t left = strnlen(text, CELL_BYTES), used; left; text += used, left -= used) {
        used = mbrtowc(&wide[count], text, left, &(mbstate_t){0});
        if (used > left || wcwidth(wide[count]) < 0) {
            wide[count] = L'?';
            used = 1;
        }
        count++;
    }
    return count;
}

int put_cell(int y, int x, int width, enum style style, const char *text)
{
    wchar_t wide[CELL_BYTES];
    int count = widen(text, wide), needed = wcswidth(wide, (size_t)count);
    width = MIN(width, COLS - x);
    if (y >= LINES || x < 0 || width <= 0)
        return x;
    if (needed > width) {
        while (needed >= width && count > 0)
            needed -= wcwidth(wide[--count]);
        wide[count++] = has_unicode ? L'…' : L'>';
        needed++;
    }
    use_style(style);
    mvaddnwstr(y, x, wide, count);
    return x + needed;
}

int put(int y, int x, enum style style, const char *format, ...)
{
    char text[CELL_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    return put_cell(y, x, COLS, style, text);
}

void put_bar(int y)
{
    use_style(STYLE_BAR);
    for (int x = 0; y < LINES && x < COLS; x++)
        mvaddch(y, x, ' ');
}

double put_chart(int y, int x, int height, enum style style, const struct history *history)
{
    const wchar_t *blocks = has_unicode ? L" ▁▂▃▄▅▆▇█" : L" ___===##";
    int width = MAX(COLS - x, 0);
    double highest = 0;
    for (int age = 0; age < width; age++)
        highest = MAX(highest, history_at(history, (size_t)age));
    use_style(style);
    for (int age = 0; age < width; age++) {
        double value = history_at(history, (size_t)age);
        /* Any value above 0 gets a visible bar. */
        int eighths = value > 0 ? MAX((int)(value / highest * height * EIGHTHS), 1) : 0;
        for (int line = y + height - 1; eighths > 0; line--, eighths -= EIGHTHS)
            mvaddnwstr(line, COLS - 1 - age, &blocks[MIN(eighths, EIGHTHS)], 1);
    }
    return highest;
}
