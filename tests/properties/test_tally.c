/* The tally of holes against a plain array, in rings with each number of levels. */
#include "properties/seeded.h"

#include "shm/tally.h"

#include <stdlib.h>
#include <sys/param.h>

enum { LAPS = 5, COUNTS = 200 };

static const uint32_t capacities[] = {1, 4096, 32768, 131072};

START_TEST(it_counts_any_stretch_of_the_last_lap)
{
    struct tp_shm shm;
    seed_choices(_i);
    ck_assert_int_eq(tp_shm_create(&shm, capacities[_i], false), 0);
    uint32_t cells = (uint32_t)shm.ring_mask + 1, tail = cells;
    uint64_t base = (uint64_t)below(3) << 50;
    bool *is_hole = calloc(LAPS + 1, cells);
    for (int round = 0; round < COUNTS; round++) {
        tail += below(2 * (LAPS - 1) * cells / COUNTS);
        /* Now and then a long run, which fills whole entries, or one so late that the tail has lapped it. */
        uint32_t first = tail - 1 - below(one_in(10) ? tail : cells),
                 run = one_in(20) ? below(cells / 2) : below(3);
        for (uint32_t at = first; at <= first + run && at < tail; at++) {
            tp_tally_add(&shm, base + at);
            is_hole[at] = true;
        }
        uint32_t from = tail - below(cells + 1), limit = one_in(2) ? tail : from + below(tail - from + 1),
                 holes = 0;
        for (uint32_t at = from; at < limit; at++)
            holes += is_hole[at];
        REQUIRE(tp_tally_count(&shm, base + from, base + limit) == holes);
    }
    free(is_hole);
    tp_shm_detach(&shm);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, it_counts_any_stretch_of_the_last_lap, 0, COUNT_OF(capacities));
}

int main(void)
{
    return run_suite("tally", add_tests);
}
