/* A connection to Redis. Its calls block, but never for longer than io_timeout_ms without progress. */
#pragma once

#include "bridge/address.h"

#include <hiredis.h>

enum trouble {
    TROUBLE_UNREACHABLE,
    TROUBLE_SILENT,
    TROUBLE_HUNG_UP,
    TROUBLE_NOT_READY, /* Redis is loading its data, or busy with a script */
    TROUBLE_LOGIN,
    TROUBLE_ERROR, /* any other error reply */
};

struct connection {
    const struct address *address;
    uint64_t io_timeout_ms;
    redisContext *context; /* NULL while closed */

    /* The last failure. */
    enum trouble trouble;
    char why[512];
};

/* Connects, logs in and selects the database. */
bool connection_open(struct connection *connection);
void connection_close(struct connection *connection);

/* For poll, which skips the -1 of a closed one. */
int connection_fd(const struct connection *connection);

/* Commands wait in a buffer until a flush or a receive. Formats are those of hiredis: an argument is never
 * split into words, and %b takes bytes and their length. */
void connection_queue(struct connection *connection, const char *format, ...);
void connection_queue_words(struct connection *connection, const char **words, size_t count);
bool connection_flush(struct connection *connection);

/* The next reply, to be freed. An error reply gives NULL too, but leaves the connection open. */
redisReply *connection_receive(struct connection *connection);
redisReply *connection_ask(struct connection *connection, const char *format, ...);

/* Frees a reply that says no more than that its command worked. */
bool succeeded(redisReply *reply);

/* Whether the last failure was an error reply with this code, such as "OOM". */
bool connection_got_error(const struct connection *connection, const char *code);

/* After a silence, doubles the timeout of the next connection. Redis may only have been slow over a large
 * payload, which would otherwise be asked for and given up for ever. */
void connection_extend_timeout(struct connection *connection);

_Noreturn void die_of_trouble(const struct connection *connection, int status);

/* Exponential back-off, which starts again from the shortest delay after a spell with no failure. */
enum { LONGEST_BACK_OFF_MS = 2000 };
struct back_off {
    uint64_t delay_ms, until;
};
void back_off(struct back_off *state);
