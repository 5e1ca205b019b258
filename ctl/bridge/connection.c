#include "bridge/connection.h"

#include "cli/client.h"
#include "cli/report.h"
#include "os/clock.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { SHORTEST_BACK_OFF_MS = 50, QUIET_SPELL_MS = 5000, MOST_EXTENDED_TIMEOUT_MS = 80000 };

static bool has_code(const char *error, const char *code)
{
    return strcspn(error, " ") == strlen(code) && strncmp(error, code, strlen(code)) == 0;
}

static void note(struct connection *connection, enum trouble trouble, const char *why)
{
    connection->trouble = trouble;
    snprintf(connection->why, sizeof connection->why, "%s", why);
}

/* After any failure of its own, a hiredis context is of no further use. */
static bool note_breakage(struct connection *connection)
{
    const redisContext *context = connection->context;
    int error = context->err == REDIS_ERR_IO ? errno : 0;
    if (context->err == REDIS_ERR_EOF || error == EPIPE || error == ECONNRESET)
        note(connection, TROUBLE_HUNG_UP, "it closed the connection");
    else if (context->err == REDIS_ERR_PROTOCOL)
        note(connection, TROUBLE_UNREACHABLE, "what answers there is not Redis");
    else if (error == EAGAIN)
        note(connection, TROUBLE_SILENT, "it does not answer");
    else
        note(connection, TROUBLE_UNREACHABLE, context->errstr);
    connection_close(connection);
    return false;
}

static void note_error_reply(struct connection *connection, const char *error)
{
    if (has_code(error, "LOADING") || has_code(error, "BUSY"))
        note(connection, TROUBLE_NOT_READY, error);
    else if (has_code(error, "WRONGPASS"))
        note(connection, TROUBLE_LOGIN, "login refused: wrong user name or password");
    /* Before a login, Redis also refuses long commands as "unauthenticated". */
    else if (has_code(error, "NOAUTH") || strstr(error, "unauthenticated"))
        note(connection, TROUBLE_LOGIN, "login refused: it needs a password");
    else if (strstr(error, "without any password configured"))
        note(connection, TROUBLE_LOGIN, "login refused: a password was given, but it has none");
    else
        note(connection, TROUBLE_ERROR, error);

    /* Redis quotes the arguments of a command that it does not know, and those of AUTH are secret. */
    char *arguments = strstr(connection->why, ", with args");
    if (arguments)
        *arguments = '\0';
}

static bool log_in(struct connection *connection)
{
    const struct address *address = connection->address;
    if (address->user)
        return succeeded(connection_ask(connection, "AUTH %s %s", address->user, address->password));
    return !address->password || succeeded(connection_ask(connection, "AUTH %s", address->password));
}

bool connection_open(struct connection *connection)
{
    const struct address *address = connection->address;
    struct timeval timeout = {.tv_sec = (time_t)(connection->io_timeout_ms / 1000),
                              .tv_usec = (suseconds_t)(connection->io_timeout_ms % 1000 * 1000)};
    connection->context = must(redisConnectWithTimeout(address->host, address->port, timeout));
    if (connection->context->err || redisSetTimeout(connection->context, timeout) != REDIS_OK)
        note(connection, TROUBLE_UNREACHABLE, connection->context->errstr);
    else if (log_in(connection) &&
             succeeded(address->database ? connection_ask(connection, "SELECT %d", address->database)
                                         : connection_ask(connection, "PING")))
        return true;
    connection_close(connection);
    return false;
}

void connection_close(struct connection *connection)
{
    if (connection->context)
        redisFree(connection->context);
    connection->context = NULL;
}

int connection_fd(const struct connection *connection)
{
    return connection->context ? connection->context->fd : -1;
}

static void check_queued(const struct connection *connection, int rc)
{
    if (rc != REDIS_OK)
        die(STATUS_FAILED, "cannot prepare a command for Redis: %s", connection->context->errstr);
}

static void queue_formatted(struct connection *connection, const char *format, va_list values)
{
    if (connection->context)
        check_queued(connection, redisvAppendCommand(connection->context, format, values));
}

void connection_queue(struct connection *connection, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    queue_formatted(connection, format, values);
    va_end(values);
}

void connection_queue_words(struct connection *connection, const char **words, size_t count)
{
    if (connection->context)
        check_queued(connection, redisAppendCommandArgv(connection->context, (int)count, words, NULL));
}

bool connection_flush(struct connection *connection)
{
    for (int done = 0; connection->context && !done;)
        if (redisBufferWrite(connection->context, &done) != REDIS_OK)
            return note_breakage(connection);
    return connection->context != NULL;
}

redisReply *connection_receive(struct connection *connection)
{
    void *received = NULL;
    if (connection->context && redisGetReply(connection->context, &received) != REDIS_OK)
        note_breakage(connection);
    redisReply *reply = received;
    if (!reply || reply->type != REDIS_REPLY_ERROR)
        return reply;
    note_error_reply(connection, reply->str);
    freeReplyObject(reply);
    return NULL;
}

redisReply *connection_ask(struct connection *connection, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    queue_formatted(connection, format, values);
    va_end(values);
    return connection_receive(connection);
}

bool succeeded(redisReply *reply)
{
    if (!reply)
        return false;
    freeReplyObject(reply);
    return true;
}

bool connection_got_error(const struct connection *connection, const char *code)
{
    return connection->trouble == TROUBLE_ERROR && has_code(connection->why, code);
}

void connection_extend_timeout(struct connection *connection)
{
    if (connection->trouble == TROUBLE_SILENT)
        connection->io_timeout_ms = MIN(2 * connection->io_timeout_ms, MOST_EXTENDED_TIMEOUT_MS);
}

void die_of_trouble(const struct connection *connection, int status)
{
    if (connection->trouble == TROUBLE_LOGIN)
        suggest("the password comes from --password-file, else the URL, else $" PASSWORD_VARIABLE);
    die(status, "cannot use %s: %s", connection->address->name, connection->why);
}

void back_off(struct back_off *state)
{
    uint64_t now = tp_now();
    bool is_fresh = !state->delay_ms || now > tp_after_ms(state->until, QUIET_SPELL_MS);
    state->delay_ms = is_fresh ? SHORTEST_BACK_OFF_MS : MIN(2 * state->delay_ms, LONGEST_BACK_OFF_MS);
    /* Spread out, so that a restarted Redis does not meet every client at once. */
    state->until = tp_after_ms(now, state->delay_ms - random_token() % (state->delay_ms / 2));
}
