/* What tpctl and workers say to the keeper: a head and a body, on a stream socket. The keeper may be killed
 * before it answers, so every request is safe to send again. */
#pragma once

#include "jobs/command.h"

#include <tpool.h>

/* Covers this file and the packed form of a command. */
#define KEEPER_PROTOCOL UINT32_C(0x6b700001)
#define KEEPER_VERSION_BITS 16 /* the low ones; the rest never change */

enum { MOST_BODY_BYTES = 256 << 20, MOST_LABEL_BYTES = 1024, MOST_RETRIES = 1000000 };

/* A submitter that runs its own job locks the byte at its token in this file, to show that it lives. */
#define CALLERS_FILE "callers"

enum keeper_verb {
    KEEPER_PING = 1,
    KEEPER_SUBMIT, /* body: a submission. reply: job, and in `number` an enum tp_verdict */
    KEEPER_CLAIM,  /* job, and in `number` its task's slot. reply: the command, and in `number` the attempt */
    KEEPER_CONCLUDE, /* job, run by its submitter; `number` is the outcome. body: a struct ending */
    KEEPER_AWAIT,    /* body: sorted ids. reply, when all have ended: a byte with the outcome of each */
    KEEPER_CANCEL,   /* body: ids, as for the next three */
    KEEPER_RETRY,
    KEEPER_FORGET,
    KEEPER_MARK_REPORTED,
};

/* In the reply to KEEPER_AWAIT, for a job that has been cleaned. */
enum { OUTCOME_FORGOTTEN = 255 };

struct keeper_head {
    uint32_t protocol, body_bytes; /* first in every release, like `error` */
    int32_t error;                 /* in a reply: a negative errno, whose cause is the body */
    uint16_t verb;
    uint16_t is_repeat; /* the keeper may have acted on it already */
    uint64_t job, number;
    uint64_t token; /* the same in each repeat: random for a submit, and its task's ticket for a claim */
};

struct submission {
    struct command command;
    const char *label, *unique_key; /* or NULL */
    struct bytes after;             /* ids */
    uint32_t timeout_ms, retries;
    bool runs_here; /* the answer to TP_RUN_HERE, once the submitter holds its lock */
};

void submission_pack(const struct submission *submission, struct buffer *out);

/* The result points into `packed`. */
bool submission_unpack(struct bytes packed, struct submission *submission);

/* Lists of ids are bytes, and need not be aligned. */
static inline size_t id_count(struct bytes ids)
{
    return ids.length / sizeof(uint64_t);
}

uint64_t id_at(struct bytes ids, size_t i);
void add_id(struct buffer *ids, uint64_t id);
int compare_ids(const void *left, const void *right);

/* Sorts them, and drops repeats. */
void sort_ids(struct buffer *ids);

struct keeper_link {
    int dir;
    int socket;          /* -1 until it is needed; then kept */
    const tp_task *task; /* if set, its interrupt ends a wait */
    struct keeper_head reply;
    struct buffer body;
};

/* Sends the request until a keeper answers. Failures set tp_last_error: -ENOENT if there is no keeper,
 * -ETIMEDOUT, -EINTR, or the keeper's own. */
int ask_keeper(struct keeper_link *link, struct keeper_head request, struct bytes body, uint64_t deadline);
void close_keeper_link(struct keeper_link *link);

/* For an error from ask_keeper. */
_Noreturn void die_of_keeper_error(const char *pool, int dir, int error);

/* Dies if the pool is running, but was started by a program. */
void refuse_keeperless_pool(const char *pool, int dir);
