/* Structs that begin with `size`, from callers that give more than today's or less than the first release's.
 * released_client.c gives exactly the released sizes. */
#include "support/harness.h"

#include "compat/guard_page.h"

#include <errno.h>

#define END_OF(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

enum { EXTRA_BYTES = 16 };

static tp_pool *pool;

static int submit(void *options)
{
    return tp_submit(pool, "echo", "", 0, options, NULL);
}

static int submit_batch(void *options)
{
    return tp_submit_batch(pool, "echo", &(tp_input){"", 0}, 1, options, NULL, &(size_t){0});
}

static int submit_buffer(void *options)
{
    void *buffer;
    tp_id id;
    ck_assert_int_eq(tp_input_buffer(pool, 1, &buffer, &id), 0);
    return tp_submit_buffer(pool, "echo", id, 0, options);
}

static int set_settings(void *settings)
{
    return tp_set_settings(pool, settings);
}

static int get_settings(void *settings)
{
    return tp_get_settings(pool, settings);
}

static int get_stats(void *stats)
{
    return tp_get_stats(pool, stats);
}

static const tp_hooks *hooks_to_register;

/* Fails only for -EINVAL, so that no other error can pass for a refusal of the size. */
static int init(tp_module *module)
{
    return hooks_to_register && tp_register_hooks(module, hooks_to_register) == -EINVAL;
}

static int start(void *settings)
{
    tp_pool *own;
    int rc = tp_start("own", settings, init, &own);
    if (rc == 0)
        tp_close(own);
    return rc;
}

static int register_hooks(void *hooks)
{
    hooks_to_register = hooks;
    int rc = start(NULL);
    return rc == -ENOEXEC ? -EINVAL : rc;
}

/* A struct's released size ends with what was its last field then. */
static const struct call {
    int (*with)(void *sized);
    size_t size, released_size;
} calls[] = {
    {submit, sizeof(tp_task_options), END_OF(tp_task_options, flags)},
    {submit_batch, sizeof(tp_task_options), END_OF(tp_task_options, flags)},
    {submit_buffer, sizeof(tp_task_options), END_OF(tp_task_options, flags)},
    {set_settings, sizeof(tp_settings), END_OF(tp_settings, memory_bytes)},
    {start, sizeof(tp_settings), END_OF(tp_settings, memory_bytes)},
    {register_hooks, sizeof(tp_hooks), END_OF(tp_hooks, arg)},
    /* The last two fill their struct. The others read it. */
    {get_settings, sizeof(tp_settings), END_OF(tp_settings, memory_bytes)},
    {get_stats, sizeof(tp_stats), END_OF(tp_stats, rejected)},
};

enum { CALLS = sizeof calls / sizeof *calls, INPUTS = CALLS - 2 };

/* A struct of that size, which is zero apart from saying so. */
static char *struct_of_size(size_t size)
{
    size_t words[128] = {size};
    ck_assert_uint_le(size, sizeof words);
    return copy_before_guard_page(words, size ? size : sizeof size);
}

START_TEST(a_larger_input_is_accepted_only_if_its_unknown_bytes_are_zero)
{
    char *larger = struct_of_size(calls[_i].size + EXTRA_BYTES), *unknown = larger + calls[_i].size;
    unknown[0] = 1;
    ck_assert_int_eq(calls[_i].with(larger), -EINVAL);
    unknown[0] = 0;
    unknown[EXTRA_BYTES - 1] = 1;
    ck_assert_int_eq(calls[_i].with(larger), -EINVAL);
    unknown[EXTRA_BYTES - 1] = 0;
    ck_assert_int_eq(calls[_i].with(larger), 0);
}
END_TEST

START_TEST(a_larger_output_keeps_its_size_and_gets_zero_in_its_unknown_bytes)
{
    char *larger = struct_of_size(calls[_i].size + EXTRA_BYTES), *unknown = larger + calls[_i].size;
    memset(unknown, 0xff, EXTRA_BYTES);
    ck_assert_int_eq(calls[_i].with(larger), 0);
    ck_assert_uint_eq(*(size_t *)larger, calls[_i].size + EXTRA_BYTES);
    ck_assert_mem_eq(unknown, (char[EXTRA_BYTES]){0}, EXTRA_BYTES);
}
END_TEST

START_TEST(a_size_below_the_released_one_is_refused)
{
    for (size_t size = 0; size < calls[_i].released_size; size += sizeof size)
        ck_assert_int_eq(calls[_i].with(struct_of_size(size)), -EINVAL);

    size_t *released = (size_t *)struct_of_size(calls[_i].released_size);
    *released = calls[_i].released_size - 1;
    ck_assert_int_eq(calls[_i].with(released), -EINVAL);
    *released = calls[_i].released_size;
    ck_assert_int_eq(calls[_i].with(released), 0);
}
END_TEST

static void open_pool(void)
{
    pool = start_pool("-j 1");
}

static void close_pool(void)
{
    tp_close(pool);
}

static void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_pool, close_pool);
    tcase_add_loop_test(tests, a_larger_input_is_accepted_only_if_its_unknown_bytes_are_zero, 0, INPUTS);
    tcase_add_loop_test(tests, a_larger_output_keeps_its_size_and_gets_zero_in_its_unknown_bytes, INPUTS,
                        CALLS);
    tcase_add_loop_test(tests, a_size_below_the_released_one_is_refused, 0, CALLS);
}

int main(void)
{
    return run_suite("sizes", add_tests);
}
