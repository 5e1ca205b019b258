/* Counts, durations and sizes, against regular expressions for their form and long double for their value. */
#include "fuzz/fuzz.h"

#include "cli/units.h"

#include <regex.h>
#include <strings.h>

#define SPACE "([ \t\r\n]|\xc2\xa0|\xef\xbb\xbf)*"
#define NUMBER "([0-9]+\\.?[0-9]*|\\.[0-9]+)" SPACE
#define PART(unit) "(" NUMBER unit SPACE ")?"

enum form { COUNT, DURATION, SIZE, FORMS };

static bool has_form(const char *text, enum form form)
{
    static const char *const patterns[FORMS] = {
        [COUNT] = "^" SPACE "[0-9]+" SPACE "$",
        [DURATION] = "^" SPACE "(" NUMBER "|" PART("d") PART("h") PART("m") PART("s") PART("ms") ")$",
        [SIZE] = "^" SPACE "(" NUMBER "[kmgt](ib|b)?|([0-9]+\\.?0*|\\.0+)" SPACE "b?)" SPACE "$",
    };
    static regex_t compiled[FORMS];
    if (!compiled[form].re_nsub)
        REQUIRE(regcomp(&compiled[form], patterns[form], REG_EXTENDED | REG_ICASE) == 0);
    return strpbrk(text, "0123456789") && regexec(&compiled[form], text, 0, NULL, 0) == 0;
}

static long double unit_at(const char *text, enum form form)
{
    static const char letters[] = "kmgtdhs";
    static const long double sizes[FORMS][sizeof letters] = {
        [COUNT] = {[7] = 1},
        [DURATION] = {[1] = 6e4, [4] = 864e5, 36e5, 1e3, 1e3},
        [SIZE] = {0x1p10, 0x1p20, 0x1p30, 0x1p40, [7] = 1},
    };
    text += strcspn(text, "kmgtdhsKMGTDHS");
    if (strncasecmp(text, "ms", 2) == 0)
        return 1;
    return sizes[form][strchr(letters, *text ? *text | 0x20 : 0) - letters];
}

/* Each part is rounded up, so the result is never too small, and too large by less than one for each. */
static void check_value(const char *text, enum form form, uint64_t value)
{
    long double exact = 0, slack = 0;
    for (char *end; (text = strpbrk(text, ".0123456789")); text = end) {
        long double number = strtold(text, &end), unit = unit_at(end, form);
        exact += number * unit;
        slack += 1 + unit * 1e-9L;
    }
    REQUIRE(value == UINT64_MAX || value >= exact * (1 - 1e-15L));
    REQUIRE(value <= exact * (1 + 1e-15L) + slack);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool (*const parsers[FORMS])(const char *, uint64_t *) = {parse_count, parse_duration, parse_size};
    char *text = strndup((const char *)data, size), printed[UNIT_TEXT_BYTES];
    REQUIRE(text);
    for (enum form form = 0; form < FORMS; form++) {
        uint64_t value, again;
        bool parses = parsers[form](text, &value);
        REQUIRE(parses == has_form(text, form));
        if (!parses)
            continue;
        check_value(text, form, value);
        REQUIRE(parse_duration(format_duration(value, printed), &again) && again == value);
        REQUIRE(parse_size(format_size(value, printed), &again) && again == value);
    }
    free(text);
    return 0;
}
