/* Only the pool's user may use it. The test is root, and its other user is nobody. */
#include "hardship/victims.h"

#include "control/home.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

enum { NOBODY = 65534 };

static const struct {
    const char *name;
    int type;
} sockets[] = {{TP_SUPERVISOR_SOCKET, SOCK_SEQPACKET}, {KEEPER_SOCKET, SOCK_STREAM}};

/* Returns the socket, or a negative errno. */
static int connect_as_nobody(int which)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "default/%s", sockets[which].name);
    int fd = socket(AF_UNIX, sockets[which].type, 0);
    ck_assert_int_eq(seteuid(NOBODY), 0);
    int rc = connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -errno : fd;
    ck_assert_int_eq(seteuid(0), 0);
    return rc;
}

START_TEST(another_user_is_refused_even_if_the_modes_let_it_in)
{
    tp_pool *pool = start_pool("");
    ck_assert_int_eq(chmod(".", 0755), 0);
    ck_assert_int_eq(connect_as_nobody(_i), -EACCES);
    ck_assert_int_eq(shell("chmod 777 default default/%s", sockets[_i].name), 0);
    int socket = connect_as_nobody(_i);
    ck_assert_int_ge(socket, 0);
    expect_refusal(socket, "belongs to another user");
    expect_service(pool);
    ck_assert_int_eq(shell("tpctl wait \"$(tpctl submit true)\""), 0);
    tp_close(pool);
}
END_TEST

START_TEST(not_even_root_opens_a_directory_of_another_user)
{
    tp_pool *pool = start_pool(""), *second;
    ck_assert_int_eq(chown("default", NOBODY, NOBODY), 0);
    ck_assert_int_eq(tp_open(NULL, &second), -EACCES);
    ck_assert_ptr_nonnull(strstr(tp_last_error(), "belongs to another user"));
    ck_assert_int_eq(shell("tpctl submit true 2>err"), 1);
    ck_assert_int_eq(shell("grep -q 'belongs to another user' err"), 0);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, another_user_is_refused_even_if_the_modes_let_it_in, 0, COUNT(sockets));
    tcase_add_test(tests, not_even_root_opens_a_directory_of_another_user);
}

int main(void)
{
    if (geteuid() != 0 || seteuid(NOBODY) < 0 || seteuid(0) < 0) {
        puts("SKIPPED: only root can be a second user");
        return EXIT_SKIPPED;
    }
    return run_suite("other_user", add);
}
