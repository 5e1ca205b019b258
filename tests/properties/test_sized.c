/* A struct that has grown since its caller was built. */
#include "control/sized.h"
#include "support/harness.h"

#include <errno.h>
#include <string.h>

struct grown {
    size_t size;
    uint64_t first, second, third;
};

enum { FIRST_SIZE = offsetof(struct grown, second), JUNK = 0x5a };

START_TEST(an_older_callers_struct_is_read_only_up_to_its_size)
{
    struct grown theirs = {FIRST_SIZE + _i * sizeof(uint64_t), 1, 2, 3}, ours;
    memset(&ours, JUNK, sizeof ours);
    ck_assert_int_eq(tp_import_sized(&ours, sizeof ours, &theirs, FIRST_SIZE), 0);
    ck_assert_uint_eq(ours.first, 1);
    ck_assert_uint_eq(ours.second, _i >= 1 ? 2 : 0);
    ck_assert_uint_eq(ours.third, _i >= 2 ? 3 : 0);
}
END_TEST

START_TEST(an_older_callers_struct_is_written_only_up_to_its_size)
{
    size_t size = FIRST_SIZE + _i * sizeof(uint64_t);
    struct grown ours = {sizeof ours, 1, 2, 3}, theirs = {size, JUNK, JUNK, JUNK};
    ck_assert_int_eq(tp_export_sized(&theirs, &ours, sizeof ours, FIRST_SIZE), 0);
    ck_assert_uint_eq(theirs.size, size);
    ck_assert_uint_eq(theirs.first, 1);
    ck_assert_uint_eq(theirs.second, _i >= 1 ? 2 : JUNK);
    ck_assert_uint_eq(theirs.third, _i >= 2 ? 3 : JUNK);
}
END_TEST

START_TEST(a_size_below_the_first_is_refused)
{
    struct grown ours = {0}, theirs = {.size = FIRST_SIZE - 1};
    ck_assert_int_eq(tp_import_sized(&ours, sizeof ours, &theirs, FIRST_SIZE), -EINVAL);
    ck_assert_int_eq(tp_export_sized(&theirs, &ours, sizeof ours, FIRST_SIZE), -EINVAL);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, an_older_callers_struct_is_read_only_up_to_its_size, 0, 3);
    tcase_add_loop_test(tests, an_older_callers_struct_is_written_only_up_to_its_size, 0, 3);
    tcase_add_test(tests, a_size_below_the_first_is_refused);
}

int main(void)
{
    return run_suite("sized structs", add);
}
