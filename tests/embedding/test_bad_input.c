/* tp_create refuses with a cause, and leaves nothing behind. With an argument, this program misbehaves. */
#include "embedding/hosts.h"

#include <fcntl.h>
#include <sys/resource.h>

#define SELF(misdeed) WORDS("/proc/self/exe", misdeed)

static int fail_init(tp_module *module)
{
    (void)module;
    return 7;
}

static int crash_init(tp_module *module)
{
    (void)module;
    abort();
}

static void expect_error(tp_pool_options options, int error, const char *cause)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    size_t fds = count_fds();
    tp_pool *pool = (tp_pool *)&options;
    options.size = sizeof options;
    int rc = tp_create(&options, &pool);
    ck_assert_msg(rc == -error && strstr(tp_last_error(), cause), "got %d, \"%s\"; expected \"%s\"", rc,
                  tp_last_error(), cause);
    ck_assert_ptr_null(pool);
    ck_assert_uint_eq(count_fds(), fds);
    ck_assert_uint_eq(count_children(), 0);
}

static void expect_bad_program(const char *const *argv, const char *cause)
{
    expect_error((tp_pool_options){.argv = argv}, ENOEXEC, cause);
}

START_TEST(bad_options)
{
    expect_error((tp_pool_options){.init = tp_module_init, .argv = WORDS("true")}, EINVAL, "not both");
    expect_error((tp_pool_options){.argv = (const char *[]){NULL}}, EINVAL, "no program");
    expect_error((tp_pool_options){.flags = 1ULL << 40}, EINVAL, "flag");
    expect_error((tp_pool_options){.name = "a/b"}, EINVAL, "name");
    expect_error((tp_pool_options){.modules = WORDS("")}, EINVAL, "empty");
    expect_error((tp_pool_options){.settings = SETTINGS(.given = TP_SET_MAX)}, EINVAL, "max");
    ck_assert_int_eq(tp_create(NULL, &(tp_pool *){NULL}), -EINVAL);
    ck_assert_int_eq(tp_create(&(tp_pool_options){0}, &(tp_pool *){NULL}), -EINVAL);
    ck_assert_int_eq(tp_create(&(tp_pool_options){.size = sizeof(tp_pool_options)}, NULL), -EINVAL);
    expect_error((tp_pool_options){.argv = WORDS(HOST_PROGRAM)}, EINVAL, "no handlers");
    tp_serve(NULL);
    expect_error((tp_pool_options){0}, EINVAL, "no handlers");
}
END_TEST

START_TEST(bad_inits)
{
    uint64_t flags = _i ? TP_PRELOAD : 0;
    expect_error((tp_pool_options){.init = fail_init, .flags = flags}, ENOEXEC, "7");
    expect_error((tp_pool_options){.init = crash_init, .flags = flags}, ENOEXEC, "SIGABRT");
    expect_error((tp_pool_options){.modules = WORDS("missing.so"), .flags = flags}, ENOEXEC, "missing.so");
}
END_TEST

START_TEST(bad_programs)
{
    expect_bad_program(WORDS("./missing"), "No such file");
    expect_bad_program(WORDS("/dev/null"), "Permission denied");
    expect_bad_program(WORDS("cat"), "without calling tp_serve");
    expect_bad_program(WORDS("sh", "-c", "sleep 100 & exit 9"), "9 without calling tp_serve");
    expect_bad_program(WORDS("sh", "-c", "kill -SEGV $$"), "SIGSEGV");
    expect_bad_program(WORDS("sh", "-c", "exec 3>&- sleep 100"), "closed descriptor 3");
    signal(SIGCHLD, SIG_IGN);
    expect_bad_program(WORDS("true"), "without calling tp_serve");
}
END_TEST

START_TEST(a_program_that_never_calls_tp_serve)
{
    expect_bad_program(WORDS("sh", "-c", "sleep 100; true"), "did not call tp_serve within");
}
END_TEST

START_TEST(descriptors_run_out_at_each_step)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    tp_pool_options options = options_for(_i % KINDS);
    options.name = _i / KINDS ? "named" : NULL;
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    size_t fds = count_fds();
    for (int spare = 0, rc = -EMFILE; rc < 0; spare++) {
        tp_pool *pool;
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){fds + (size_t)spare, usual.rlim_max});
        rc = tp_create(&options, &pool);
        setrlimit(RLIMIT_NOFILE, &usual);
        ck_assert_msg(rc == 0 || (rc == -EMFILE && spare < 30), "%d spare: %d, %s", spare, rc,
                      tp_last_error());
        tp_close(pool);
        ck_assert_uint_eq(count_fds(), fds);
        ck_assert_msg(count_children() == 0, "%d spare: a process is left after: %s", spare, tp_last_error());
    }
}
END_TEST

/* Each copy adds a byte. The limit keeps a failure of the test small. */
static off_t count_copy(void)
{
    int fd = open("copies", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    off_t count = write(fd, "x", 1) == 1 ? lseek(fd, 0, SEEK_CUR) : -1;
    close(fd);
    if (count < 0 || count > 20)
        _exit(1);
    return count;
}

static int create_self(const char *misdeed)
{
    count_copy();
    return tp_create(&(tp_pool_options){.size = sizeof(tp_pool_options), .argv = SELF(misdeed)},
                     &(tp_pool *){NULL});
}

static int creating_init(tp_module *module)
{
    return create_self("init-creates") || tp_module_init(module);
}

START_TEST(a_program_does_not_multiply)
{
    expect_bad_program(SELF("creates"), "calls tp_create before tp_serve");
    expect_bad_program(SELF("clears-environment"), "calls tp_create before tp_serve");
    expect_bad_program(SELF("closes-descriptors"), "without calling tp_serve");
    ck_assert_int_eq(count_copy(), 4);
    expect_bad_program(SELF("init-creates"), "init");
    ck_assert_int_eq(count_copy(), 9);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, bad_options);
    tcase_add_loop_test(tests, bad_inits, 0, 2);
    tcase_add_test(tests, bad_programs);
    tcase_add_test(tests, a_program_that_never_calls_tp_serve);
    tcase_add_loop_test(tests, descriptors_run_out_at_each_step, 0, 2 * KINDS);
    tcase_add_test(tests, a_program_does_not_multiply);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        tp_serve(tp_module_init);
        return run_suite("bad input", add);
    }
    if (strcmp(argv[1], "init-creates") == 0)
        tp_serve(creating_init);
    if (strcmp(argv[1], "clears-environment") == 0)
        clearenv();
    if (strcmp(argv[1], "closes-descriptors") == 0)
        closefrom(3);
    return create_self(argv[1]) < 0;
}
