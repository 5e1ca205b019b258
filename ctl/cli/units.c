#include "cli/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

struct unit {
    const char *name;
    uint64_t size;
};

static const struct unit time_units[] = {
    {"d", 86400000}, {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1}};
static const char size_letters[] = "KMGT";

/* Skips byte-order marks and no-break spaces too, which come with values that are read or pasted. */
static const char *skip_space(const char *text)
{
    for (;;) {
        if (*text && strchr(" \t\r\n", *text))
            text++;
        else if (strncmp(text, "\xc2\xa0", 2) == 0)
            text += 2;
        else if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
            text += 3;
        else
            return text;
    }
}

bool parse_count(const char *text, uint64_t *count)
{
    text = skip_space(text);
    size_t digits = strspn(text, DIGITS);
    *count = strtoull(text, NULL, 10);
    return digits > 0 && *skip_space(text + digits) == '\0';
}

/* A number without sign or exponent, kept in integers so that 1.1s is exactly 1100 ms. */
struct decimal {
    uint64_t whole, billionths;
};

static bool read_decimal(const char **text, struct decimal *number)
{
    size_t whole = strspn(*text, DIGITS), fraction = 0;
    *number = (struct decimal){.whole = whole ? strtoull(*text, NULL, 10) : 0};
    *text += whole;
    if (**text == '.') {
        fraction = strspn(++*text, DIGITS);
        for (size_t i = 0; i < 9; i++)
            number->billionths = 10 * number->billionths + (i < fraction ? (uint64_t)((*text)[i] - '0') : 0);
        /* Further digits round up, or a tiny time limit would become none. */
        number->billionths += fraction > 9 && strspn(*text + 9, "0") < fraction - 9;
        *text += fraction;
    }
    *text = skip_space(*text);
    return whole + fraction > 0;
}

static uint64_t add_scaled(uint64_t sum, struct decimal number, uint64_t unit)
{
    const uint64_t billion = 1000000000;
    uint64_t part =
        unit / billion * number.billionths + (unit % billion * number.billionths + billion - 1) / billion;
    uint64_t whole;
    if (__builtin_mul_overflow(number.whole, unit, &whole) || __builtin_add_overflow(sum, whole, &sum) ||
        __builtin_add_overflow(sum, part, &sum))
        return UINT64_MAX;
    return sum;
}

bool parse_duration(const char *text, uint64_t *ms)
{
    struct decimal number;
    *ms = 0;
    text = skip_space(text);
    /* Units only get smaller, so that 1m1m and 1h30 are not guessed at. */
    for (size_t next = 0; read_decimal(&text, &number); next++) {
        if (*text == '\0' && next == 0) {
            *ms = add_scaled(0, number, 1000);
            return true;
        }
        size_t letters = strspn(text, "dhmsDHMS");
        while (next < COUNT_OF(time_units) && (strlen(time_units[next].name) != letters ||
                                               strncasecmp(text, time_units[next].name, letters) != 0))
            next++;
        if (next == COUNT_OF(time_units))
            return false;
        *ms = add_scaled(*ms, number, time_units[next].size);
        if (*(text = skip_space(text + letters)) == '\0')
            return true;
    }
    return false;
}

bool parse_size(const char *text, uint64_t *bytes)
{
    struct decimal number;
    uint64_t unit = 1;
    text = skip_space(text);
    if (!read_decimal(&text, &number))
        return false;
    for (size_t i = 0; size_letters[i] && unit == 1; i++) {
        if (strncasecmp(text, &size_letters[i], 1) == 0) {
            unit <<= 10 * (i + 1);
            text += strncasecmp(text + 1, "iB", 2) == 0 ? 2 : 1;
        }
    }
    text += strncasecmp(text, "B", 1) == 0;
    *bytes = add_scaled(0, number, unit);
    return *skip_space(text) == '\0' && (unit > 1 || number.billionths == 0);
}

const char *format_duration(uint64_t ms, char text[UNIT_TEXT_BYTES])
{
    int length = 0;
    snprintf(text, UNIT_TEXT_BYTES, "0s");
    for (const struct unit *unit = time_units; ms; ms %= unit++->size)
        if (ms >= unit->size)
            length += snprintf(text + length, UNIT_TEXT_BYTES - (size_t)length, "%" PRIu64 "%s",
                               ms / unit->size, unit->name);
    return text;
}

const char *format_size(uint64_t bytes, char text[UNIT_TEXT_BYTES])
{
    size_t steps = 0;
    for (; bytes && bytes % 1024 == 0 && size_letters[steps]; steps++)
        bytes /= 1024;
    snprintf(text, UNIT_TEXT_BYTES, "%" PRIu64 "%.*s", bytes, steps > 0,
             size_letters + (steps ? steps - 1 : 0));
    return text;
}
