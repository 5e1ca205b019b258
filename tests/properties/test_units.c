/* Durations and sizes: what is printed reads back, and what is typed means what arithmetic says. */
#include "properties/seeded.h"

#include "cli/units.h"

#include <inttypes.h>
#include <stdio.h>

enum { ROUNDS = 100000 };

START_TEST(what_is_printed_reads_back)
{
    seed_choices(0);
    for (int round = 0; round < ROUNDS; round++) {
        char text[UNIT_TEXT_BYTES];
        uint64_t value = round ? any_magnitude(64) : UINT64_MAX, read;
        value <<= round % 4 == 1 ? below(50) : 0;
        REQUIRE(parse_duration(format_duration(value, text), &read) && read == value);
        REQUIRE(parse_size(format_size(value, text), &read) && read == value);
    }
}
END_TEST

START_TEST(a_duration_is_the_sum_of_its_parts)
{
    static const char *const names[] = {"d", "h", "m", "s", "ms"};
    static const uint64_t sizes[] = {86400000, 3600000, 60000, 1000, 1};
    seed_choices(0);
    for (int round = 0; round < ROUNDS; round++) {
        char text[128];
        int length = 0;
        uint64_t sum = 0, read;
        for (int unit = 0; unit < COUNT_OF(names); unit++) {
            if (one_in(2))
                continue;
            uint64_t thousandths = any_magnitude(32);
            length += sprintf(text + length, "%" PRIu64 ".%03" PRIu64 "%s%s", thousandths / 1000,
                              thousandths % 1000, names[unit], one_in(4) ? " " : "");
            sum += (thousandths * sizes[unit] + 999) / 1000;
        }
        REQUIRE(length == 0 || (parse_duration(text, &read) && read == sum));
    }
}
END_TEST

START_TEST(a_size_is_exact_until_it_is_too_large)
{
    static const char *const endings[] = {"", "B", "iB", "\r\n"};
    seed_choices(0);
    for (int round = 0; round < ROUNDS; round++) {
        char text[64];
        uint64_t number = any_magnitude(64), read;
        uint32_t step = below(4), shift = 10 * (step + 1);
        const char *letters = one_in(2) ? "KMGT" : "kmgt";
        sprintf(text, "%" PRIu64 "%c%s", number, letters[step], endings[below(COUNT_OF(endings))]);
        REQUIRE(parse_size(text, &read) && read == (number >> (64 - shift) ? UINT64_MAX : number << shift));
    }
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_test(tests, what_is_printed_reads_back);
    tcase_add_test(tests, a_duration_is_the_sum_of_its_parts);
    tcase_add_test(tests, a_size_is_exact_until_it_is_too_large);
}

int main(void)
{
    return run_suite("units", add_tests);
}
