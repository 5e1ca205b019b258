/* The example server, as its clients and its operator meet it. */
#include "embedding/hosts.h"

#include <arpa/inet.h>
#include <png.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <zlib.h>

enum { WIDE = 64, NARROW = 8, HUGE_SIDE = 30000 };

static int try_to_connect(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(fd, (struct sockaddr *)&(struct sockaddr_un){AF_UNIX, "socket"},
                sizeof(struct sockaddr_un)) == 0)
        return fd;
    close(fd);
    return -1;
}

static int upload(const void *bytes, size_t length)
{
    int fd;
    AWAIT((fd = try_to_connect()) >= 0);
    ck_assert_int_eq(write(fd, bytes, length), (ssize_t)length);
    return fd;
}

/* A black one. A huge one only says that it is, in its header. */
static int upload_square(uint32_t side)
{
    static const unsigned char pixels[WIDE * WIDE];
    unsigned char file[1024];
    size_t length = sizeof file;
    png_image image = {.version = PNG_IMAGE_VERSION, .format = PNG_FORMAT_GRAY};
    image.width = image.height = side < WIDE ? side : WIDE;
    ck_assert(png_image_write_to_memory(&image, file, &length, 0, pixels, 0, NULL));
    memcpy(file + 16, (uint32_t[]){htonl(side), htonl(side)}, 8);
    memcpy(file + 29, &(uint32_t){htonl((uint32_t)crc32(0, file + 12, 17))}, 4);
    return upload(file, length);
}

static void expect_answer(int fd, const char *wanted)
{
    char answer[8192] = "";
    shutdown(fd, SHUT_WR);
    ck_assert(is_readable(fd, PATIENCE_MS));
    ck_assert_int_gt(recv(fd, answer, sizeof answer - 1, MSG_WAITALL), 0);
    ck_assert_msg(strstr(answer, wanted), "expected \"%s\" in: %.200s", wanted, answer);
    close(fd);
}

START_TEST(it_outlives_crashes_and_hangs_and_drains_on_sigterm)
{
    pid_t server = check_fork();
    if (server == 0) {
        prctl(PR_SET_CHILD_SUBREAPER, 1);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (freopen("log", "w", stderr))
            execl(BUILD_DIR "/tests/embedding/png_server", "png_server", "socket", NULL);
        _exit(1);
    }
    int hanging = upload_square(NARROW);
    shutdown(hanging, SHUT_WR);
    for (int i = 0; i < 5; i++) {
        expect_answer(upload_square(HUGE_SIDE), "the decoder died");
        expect_answer(upload("no image at all", 15), "error: Not a PNG");
        expect_answer(upload_square(WIDE), "@@@@\n@@@@");
    }
    ck_assert_int_eq(shell("test $(grep -c 'the decoder crashed: .*SEGV' log) = 5"), 0);

    /* More than it has threads. */
    int waiting[14];
    for (int i = 0; i < COUNT(waiting); i++)
        waiting[i] = upload_square(WIDE);
    signal_tree(server, SIGTERM);
    AWAIT(access("socket", F_OK) < 0);
    for (int i = 0; i < COUNT(waiting); i++)
        expect_answer(waiting[i], "@@@@\n@@@@");
    expect_answer(hanging, "took too long");
    expect_success_of(server);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, it_outlives_crashes_and_hangs_and_drains_on_sigterm);
}

int main(void)
{
    return run_suite("png server", add);
}
