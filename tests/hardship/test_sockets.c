/* Bad clients on the supervisor's and the keeper's sockets are refused, and hold up nobody. */
#include "hardship/victims.h"

#include "control/home.h"
#include "shm/layout.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum { OVER_SOCKET_BYTES = 4 << 20 }; /* more than a socket holds */

static const char *const sockets[] = {TP_SUPERVISOR_SOCKET, KEEPER_SOCKET};

static const struct tp_request status_request = {
    .magic = TP_MAGIC, .version = TP_PROTOCOL_VERSION, .verb = TP_ASK_STATUS};
static const struct keeper_head ping = {.protocol = KEEPER_PROTOCOL, .verb = KEEPER_PING};

static int connect_and_send(const char *socket_name, const void *message, size_t length)
{
    int socket = connect_to_pool(socket_name);
    ck_assert_int_eq(send(socket, message, length, MSG_NOSIGNAL), (ssize_t)length);
    return socket;
}

static void expect_unharmed(tp_pool *pool)
{
    expect_service(pool);
    ck_assert_int_eq(shell("tpctl wait --timeout 30 \"$(tpctl submit true)\""), 0);
    ck_assert_uint_eq(pool_status()->repairs[TP_REPAIR_COMPANION_RESTART], 0);
    ck_assert_int_eq(shell("tpctl stop --timeout 30"), 0);
    tp_close(pool);
}

START_TEST(garbage_is_refused_with_a_cause)
{
    static const size_t lengths[] = {40, 41, 80, 88, 1000, 100000};
    tp_pool *pool = start_pool("");
    for (unsigned i = 0; i < COUNT(lengths); i++) {
        unsigned char *garbage = patterned(lengths[i], i);
        int socket = connect_to_pool(sockets[_i]);
        /* The keeper hangs up on the first bytes, which may be before the last are sent. */
        ck_assert_int_gt(send(socket, garbage, lengths[i], MSG_NOSIGNAL), 0);
        expect_refusal(socket, "not a tpool request");
        free(garbage);
    }
    expect_unharmed(pool);
}
END_TEST

START_TEST(a_refusal_outlives_the_send_that_it_cuts_short)
{
    tp_pool *pool = start_pool("");
    unsigned char *garbage = patterned(OVER_SOCKET_BYTES, 0);
    int socket = connect_to_pool(KEEPER_SOCKET);
    ck_assert_int_lt(send(socket, garbage, OVER_SOCKET_BYTES, MSG_NOSIGNAL), OVER_SOCKET_BYTES);
    expect_refusal(socket, "not a tpool request");
    free(garbage);
    expect_unharmed(pool);
}
END_TEST

/* Passes on the head of one request as if it came from the next release, and hangs up as the keeper does. */
static void relay_as_next_release(int listener)
{
    char reply[sizeof(struct keeper_head) + TP_CAUSE_BYTES];
    struct keeper_head head;
    int client;
    AWAIT((client = accept(listener, NULL, NULL)) >= 0);
    ck_assert_int_eq(recv(client, &head, sizeof head, MSG_WAITALL), sizeof head);
    head.protocol++;
    ssize_t length = recv(connect_and_send(KEEPER_SOCKET, &head, sizeof head), reply, sizeof reply, 0);
    ck_assert_int_eq(send(client, reply, (size_t)length, 0), length);
}

START_TEST(tpctl_gives_the_cause_when_it_is_refused_in_mid_request)
{
    tp_pool *pool = start_pool("");
    int listener = tp_listen(tp_open_pool_dir("relay", true), KEEPER_SOCKET, SOCK_STREAM);
    pid_t relay = check_fork();
    if (relay == 0) {
        relay_as_next_release(listener);
        _exit(EXIT_SUCCESS);
    }
    close(listener);
    ck_assert_int_eq(shell("TPOOL_NAME=relay tpctl submit true $(seq 100000) 2>err"), 1);
    ck_assert_int_eq(shell("grep -q 'stop --keep.*start' err"), 0);
    expect_success_of(relay);
    expect_unharmed(pool);
}
END_TEST

START_TEST(another_layout_version_is_refused_with_the_remedy)
{
    tp_pool *pool = start_pool("");
    struct tp_request request = status_request;
    struct keeper_head head = ping;
    request.verb = TP_ASK_ATTACH;
    request.argument = TP_LAYOUT_VERSION + 1;
    expect_refusal(connect_and_send(TP_SUPERVISOR_SOCKET, &request, sizeof request), "stop --keep");
    /* As the first release asks. */
    request.argument = 0;
    expect_refusal(connect_and_send(TP_SUPERVISOR_SOCKET, &request, sizeof request), "stop --keep");
    head.protocol++;
    for (size_t length = 8; length <= sizeof head; length += sizeof head - 8)
        expect_refusal(connect_and_send(KEEPER_SOCKET, &head, length), "stop --keep");
    expect_unharmed(pool);
}
END_TEST

START_TEST(malformed_requests_are_refused)
{
    tp_pool *pool = start_pool("");
    struct tp_request request = status_request;
    expect_refusal(connect_and_send(TP_SUPERVISOR_SOCKET, &request, sizeof request / 2), "malformed");
    request.verb = 1000;
    expect_refusal(connect_and_send(TP_SUPERVISOR_SOCKET, &request, sizeof request), "malformed");
    request.verb = TP_ASK_CORE_WORKER;
    expect_refusal(connect_and_send(TP_SUPERVISOR_SOCKET, &request, sizeof request), "needs an open handle");
    request.verb = TP_ASK_ATTACH_COMPANION;
    request.argument = TP_LAYOUT_VERSION;
    expect_refusal(connect_and_send(TP_SUPERVISOR_SOCKET, &request, sizeof request),
                   "only the pool's companion");

    const struct keeper_head heads[] = {
        {.protocol = KEEPER_PROTOCOL, .verb = 1000},
        {.protocol = KEEPER_PROTOCOL, .verb = KEEPER_SUBMIT},
        {.protocol = KEEPER_PROTOCOL, .verb = KEEPER_SUBMIT, .body_bytes = UINT32_MAX},
    };
    for (int i = 0; i < COUNT(heads); i++)
        expect_refusal(connect_and_send(KEEPER_SOCKET, &heads[i], sizeof *heads), "malformed");
    expect_unharmed(pool);
}
END_TEST

START_TEST(clients_that_stall_hold_up_nobody)
{
    tp_pool *pool = start_pool("");
    struct keeper_head promise = {.protocol = KEEPER_PROTOCOL, .verb = KEEPER_SUBMIT, .body_bytes = 1 << 20};
    for (int i = 0; i < 20; i++) {
        connect_to_pool(TP_SUPERVISOR_SOCKET);
        connect_to_pool(KEEPER_SOCKET);
        connect_and_send(KEEPER_SOCKET, &ping, sizeof ping / 2);
        connect_and_send(KEEPER_SOCKET, &promise, sizeof promise);
    }

    int slow = connect_and_send(KEEPER_SOCKET, &ping, 3);
    struct keeper_head reply;
    ck_assert_int_eq(shell("tpctl wait --timeout 30 \"$(tpctl submit true)\""), 0);
    ck_assert_int_eq(write(slow, (const char *)&ping + 3, sizeof ping - 3), sizeof ping - 3);
    ck_assert_int_eq(recv(slow, &reply, sizeof reply, MSG_WAITALL), sizeof reply);
    ck_assert_int_eq(reply.error, 0);
    expect_unharmed(pool);
}
END_TEST

START_TEST(clients_that_never_read_hold_up_nobody)
{
    tp_pool *pool = start_pool("");
    int deaf = connect_to_pool(TP_SUPERVISOR_SOCKET);
    AWAIT(send(deaf, &status_request, sizeof status_request, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 &&
          errno != EAGAIN);

    /* The reply has a byte for each id, which is more than the socket holds. */
    struct keeper_head head = {.protocol = KEEPER_PROTOCOL, .verb = KEEPER_AWAIT, .body_bytes = 4 << 20};
    void *ids = calloc(1, head.body_bytes);
    deaf = connect_and_send(KEEPER_SOCKET, &head, sizeof head);
    ck_assert_int_eq(write(deaf, ids, head.body_bytes), head.body_bytes);
    ck_assert(tp_await_fd(deaf, POLLIN, tp_deadline(PATIENCE_MS)));
    free(ids);
    expect_unharmed(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, garbage_is_refused_with_a_cause, 0, COUNT(sockets));
    tcase_add_test(tests, a_refusal_outlives_the_send_that_it_cuts_short);
    tcase_add_test(tests, tpctl_gives_the_cause_when_it_is_refused_in_mid_request);
    tcase_add_test(tests, another_layout_version_is_refused_with_the_remedy);
    tcase_add_test(tests, malformed_requests_are_refused);
    tcase_add_test(tests, clients_that_stall_hold_up_nobody);
    tcase_add_test(tests, clients_that_never_read_hold_up_nobody);
}

int main(void)
{
    return run_suite("sockets", add);
}
