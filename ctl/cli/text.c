#include "cli/text.h"

#include "cli/report.h"

#include <locale.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

static locale_t utf8(void)
{
    static locale_t locale;
    if (!locale)
        locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    return locale ? locale : (locale = newlocale(LC_CTYPE_MASK, "C", NULL));
}

/* The length of the first character, or 0 if the bytes do not begin with one. */
static size_t decode(const char *bytes, size_t length, wchar_t *character)
{
    *character = (unsigned char)bytes[0];
    if (*character < 0x80)
        return 1;
    locale_t before = uselocale(utf8());
    size_t used = mbrtowc(character, bytes, length, &(mbstate_t){0});
    uselocale(before);
    return used <= length && *character <= 0x10ffff ? used : 0;
}

/* The length of the first character if a terminal would only show it, else 0. */
static size_t printable_length(const char *bytes, size_t length)
{
    wchar_t c;
    size_t used = decode(bytes, length, &c);
    if (used == 1)
        return c >= ' ' && c != 0x7f;
    bool reorders_text = (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
    return used && iswprint_l((wint_t)c, utf8()) && !reorders_text && c != 0xfeff ? used : 0;
}

static void print_escaped(FILE *out, const char *bytes, size_t length, const char *also_escaped)
{
    for (const char *end = bytes + length; bytes < end;) {
        size_t used = printable_length(bytes, (size_t)(end - bytes));
        if (used == 1 && strchr(also_escaped, *bytes))
            fputc('\\', out);
        if (used)
            fwrite(bytes, 1, used, out);
        else if (*bytes == '\n' || *bytes == '\t' || *bytes == '\r')
            fputs(*bytes == '\n' ? "\\n" : *bytes == '\t' ? "\\t" : "\\r", out);
        else
            fprintf(out, "\\x%02x", (unsigned char)*bytes);
        bytes += used ? used : 1;
    }
}

void print_visibly(FILE *out, const char *bytes, size_t length)
{
    print_escaped(out, bytes, length, "");
}

static void print_word(FILE *out, const char *word)
{
    size_t length = strlen(word), at = 0;
    for (size_t used; at < length && (used = printable_length(word + at, length - at));)
        at += used;
    if (at < length || strchr(word, '\'')) {
        fputs("$'", out);
        print_escaped(out, word, length, "'\\");
        fputc('\'', out);
    } else {
        fprintf(out, length == 0 || strpbrk(word, " !\"#$&()*;<>?[\\]^`{|}~") ? "'%s'" : "%s", word);
    }
}

void print_words(FILE *out, struct bytes words)
{
    for (size_t at = 0; at < words.length; at += strlen(words.at + at) + 1) {
        if (at)
            fputc(' ', out);
        print_word(out, words.at + at);
    }
}

json_t *json_text(const char *bytes, size_t length)
{
    if (!bytes)
        return json_null();
    struct buffer text = {0};
    buffer_reserve(&text, length);
    for (const char *end = bytes + length; bytes < end;) {
        size_t used = decode(bytes, (size_t)(end - bytes), &(wchar_t){0});
        buffer_add(&text, used ? bytes : "\xef\xbf\xbd", used ? used : 3);
        bytes += used ? used : 1;
    }
    json_t *string = must(json_stringn(text.at, text.length));
    buffer_free(&text);
    return string;
}

json_t *json_c_string(const char *string)
{
    return json_text(string, string ? strlen(string) : 0);
}

void print_json(FILE *out, json_t *value)
{
    static int stdout_is_terminal = -1;
    if (stdout_is_terminal < 0)
        stdout_is_terminal = isatty(STDOUT_FILENO);
    /* JSON allows the C1 control characters unescaped. */
    json_dumpf(must(value), out, stdout_is_terminal ? JSON_ENSURE_ASCII : 0);
    json_decref(value);
}

const char *format_time(int64_t unix_ms, char text[TIME_TEXT_BYTES])
{
    struct tm parts = {0};
    gmtime_r(&(time_t){unix_ms / 1000}, &parts);
    size_t length = strftime(text, TIME_TEXT_BYTES, "%FT%T", &parts);
    snprintf(text + length, TIME_TEXT_BYTES - length, ".%03dZ", (int)(unix_ms % 1000));
    return text;
}

int64_t unix_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
