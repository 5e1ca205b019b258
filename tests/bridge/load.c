/* Many entries for an echo handler, on a Redis that a test has started. Entry N has the id N-1.
 *
 *     bridge_load SOCKET HANDLER COUNT add      adds them
 *     bridge_load SOCKET HANDLER COUNT check    waits until they have gone, and checks every result
 *     bridge_load SOCKET HANDLER COUNT rate     both, and prints how many a second went through */
#include "os/clock.h"

#include <err.h>
#include <hiredis.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BATCH = 1000, PATIENCE_MS = 30000 };

static redisContext *redis;
static const char *handler;

static redisReply *receive(void)
{
    void *received;
    if (redisGetReply(redis, &received) != REDIS_OK)
        errx(1, "%s", redis->errstr);
    redisReply *reply = received;
    if (reply->type == REDIS_REPLY_ERROR)
        errx(1, "%s", reply->str);
    return reply;
}

static void add(long first, long last)
{
    for (long n = first; n <= last; n++)
        redisAppendCommand(redis, "XADD tpool:%s %ld-1 input %08ld", handler, n, n);
    for (long n = first; n <= last; n++)
        freeReplyObject(receive());
}

static void check(long first, long last)
{
    for (long n = first; n <= last; n++)
        redisAppendCommand(redis, "HMGET tpool:%s:result:%ld-1 outcome code signal reply", handler, n);
    for (long n = first; n <= last; n++) {
        char input[32];
        snprintf(input, sizeof input, "%08ld", n);
        const char *expected[] = {"ok", "0", "0", input};
        redisReply *reply = receive();
        for (size_t i = 0; i < sizeof expected / sizeof *expected; i++) {
            const char *got = reply->element[i]->str;
            if (!got || strcmp(got, expected[i]) != 0)
                errx(1, "entry %ld has %s instead of %s", n, got ? got : "nothing", expected[i]);
        }
        freeReplyObject(reply);
    }
}

static void in_batches(void (*action)(long first, long last), long count)
{
    for (long first = 1; first <= count; first += BATCH)
        action(first, MIN(first + BATCH - 1, count));
}

static void await_empty_stream(void)
{
    uint64_t deadline = TP_NEVER;
    for (long long left = -1; left != 0; usleep(2000)) {
        redisAppendCommand(redis, "XLEN tpool:%s", handler);
        redisReply *reply = receive();
        if (reply->integer != left)
            deadline = tp_deadline(PATIENCE_MS);
        left = reply->integer;
        freeReplyObject(reply);
        if (tp_now() > deadline)
            errx(1, "%lld entries are stuck", left);
    }
}

int main(int argc, char **argv)
{
    long count = argc == 5 ? strtol(argv[3], NULL, 10) : 0;
    if (count <= 0)
        errx(2, "usage: bridge_load SOCKET HANDLER COUNT add|check|rate");
    bool adds = strcmp(argv[4], "check") != 0, checks = strcmp(argv[4], "add") != 0;
    handler = argv[2];
    redis = redisConnectUnix(argv[1]);
    if (!redis || redis->err)
        errx(1, "cannot connect to %s", argv[1]);

    uint64_t start = tp_now();
    if (adds)
        in_batches(add, count);
    if (checks) {
        await_empty_stream();
        uint64_t elapsed = tp_now() - start;
        in_batches(check, count);
        if (adds)
            printf("%.0f\n", (double)count * TP_NS_PER_S / (double)elapsed);
    }
    redisFree(redis);
    return 0;
}
