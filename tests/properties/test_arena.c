/* The arena, under random claims, frees and trims. */
#include "properties/seeded.h"

#include "shm/arena.h"

#include <string.h>
#include <sys/stat.h>

enum { USES = 96, STEPS = 4000, LONGEST_BITS = 18 };

static struct tp_shm shm;

/* An input and a reply for each slot. */
static struct {
    unsigned char *bytes, fill;
    size_t length;
    uint32_t last_ref;
} payloads[USES];

static _Atomic uint32_t *ref_of(uint32_t use)
{
    return use % 2 ? &shm.slots[use / 2].reply_extent : &shm.slots[use / 2].input_extent;
}

static uint64_t bytes_backed(void)
{
    struct stat arena;
    REQUIRE(fstat(shm.fds[TP_FD_ARENA], &arena) == 0);
    return (uint64_t)arena.st_blocks * 512;
}

static void require_apart(uint32_t ref, uint32_t other)
{
    REQUIRE(tp_extent_offset(&shm, ref) + tp_extent_size(ref) <= tp_extent_offset(&shm, other) ||
            tp_extent_offset(&shm, other) + tp_extent_size(other) <= tp_extent_offset(&shm, ref));
}

static void claim(uint32_t use)
{
    size_t length =
        one_in(3) ? ((size_t)2 << below(LONGEST_BITS)) + below(3) - 1 : 1 + any_magnitude(LONGEST_BITS);
    size_t least_size = one_in(8) ? TP_MAPPABLE_BYTES : 0;
    REQUIRE(tp_arena_claim(&shm, use / 2, ref_of(use), length, least_size) == 0);
    uint32_t ref = tp_load(ref_of(use));
    size_t size = tp_extent_size(ref), needed = MAX(length, least_size);
    REQUIRE(size >= needed && (size < 2 * needed || size == 64));
    REQUIRE(!tp_arena_address(&shm, ref, size + 1));
    for (uint32_t other = 0; other < USES; other++)
        if (payloads[other].bytes)
            require_apart(ref, tp_load(ref_of(other)));

    payloads[use].bytes = tp_arena_address(&shm, ref, length);
    payloads[use].length = length;
    payloads[use].fill = (unsigned char)(1 + below(255));
    payloads[use].last_ref = ref;
    REQUIRE(payloads[use].bytes);
    /* A write that had to find memory would be SIGBUS when /dev/shm is full. */
    uint64_t before = bytes_backed();
    memset(payloads[use].bytes, payloads[use].fill, length);
    REQUIRE(bytes_backed() == before);
}

static void release(uint32_t use)
{
    for (size_t at = 0; at < payloads[use].length; at++)
        REQUIRE(payloads[use].bytes[at] == payloads[use].fill);
    tp_arena_free(&shm, use / 2, ref_of(use));
    REQUIRE(tp_load(ref_of(use)) == 0);
    payloads[use].bytes = NULL;
}

/* As recovery does after a death between freeing an extent and forgetting it. */
static void free_again(uint32_t use)
{
    tp_store(ref_of(use), payloads[use].last_ref);
    tp_arena_free(&shm, use / 2, ref_of(use));
}

START_TEST(payloads_stay_intact_and_their_memory_comes_back)
{
    seed_choices(_i);
    ck_assert_int_eq(tp_shm_create(&shm, 1, false), 0);
    for (int step = 0; step < STEPS; step++) {
        uint32_t use = below(USES);
        if (one_in(40))
            tp_arena_trim(&shm);
        else if (payloads[use].bytes)
            release(use);
        else if (one_in(4))
            free_again(use);
        else
            claim(use);
    }
    for (uint32_t use = 0; use < USES; use++)
        if (payloads[use].bytes)
            release(use);
    ck_assert(tp_arena_trim(&shm));
    ck_assert(!tp_arena_trim(&shm));
    /* What is left is, at most, a page of each size that is too small to fill one. */
    ck_assert_uint_lt(bytes_backed(), 10 * (uint64_t)getpagesize());
    tp_shm_detach(&shm);
}
END_TEST

START_TEST(no_two_references_overlap_whatever_their_bits)
{
    seed_choices(0);
    int valid = 0;
    shm.span_shift = TP_CLASS_SPAN_SHIFT;
    for (uint32_t round = 0, last = 0; round < 1000000; round++) {
        uint32_t ref = below(TP_SIZE_CLASSES + 3) << 24 | (uint32_t)any_magnitude(24);
        if (!tp_extent_size(ref))
            continue;
        REQUIRE(tp_extent_size(ref) <= TP_MAX_PAYLOAD &&
                tp_extent_offset(&shm, ref) % tp_extent_size(ref) == 0);
        if (last && last != ref)
            require_apart(ref, last);
        last = ref;
        valid++;
    }
    ck_assert_int_gt(valid, 100000);
}
END_TEST

START_TEST(a_repeated_free_asks_again_for_a_trim)
{
    ck_assert_int_eq(tp_shm_create(&shm, 1, false), 0);
    _Atomic uint32_t *ref = ref_of(0);
    ck_assert_int_eq(tp_arena_claim(&shm, 0, ref, 1 << 20, 0), 0);
    uint32_t named = tp_load(ref);
    tp_arena_free(&shm, 0, ref);
    /* As its owner leaves things if it dies just after freeing. */
    tp_store(ref, named);
    tp_store(&shm.header->trim_watch, TP_TRIM_WATCH_FREES);
    tp_arena_free(&shm, 0, ref);
    ck_assert_uint_eq(tp_load(&shm.header->trim_watch), TP_TRIM_NOTED);
    tp_shm_detach(&shm);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, payloads_stay_intact_and_their_memory_comes_back, 0, 3);
    tcase_add_test(tests, a_repeated_free_asks_again_for_a_trim);
    tcase_add_test(tests, no_two_references_overlap_whatever_their_bits);
}

int main(void)
{
    return run_suite("arena", add_tests);
}
