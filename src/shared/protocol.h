/* Messages between clients and the supervisor. The socket keeps message boundaries, so half a message never
 * arrives. Each request gets one reply. */
#pragma once

#include "shared/layout.h"

#include <sys/types.h>

enum tp_verb {
    TP_ASK_ATTACH = 1, /* reply: attachment, with the shared-memory descriptors */
    TP_ASK_ATTACH_KEEPER,
    TP_ASK_FEED,        /* attached only. reply: the descriptor to poll */
    TP_ASK_CORE_WORKER, /* attached only. argument: a letter with its first task. -EAGAIN: not by the rules */
    TP_ASK_EXTRA_WORKER, /* likewise, up to max */
    TP_ASK_STATUS,       /* reply: status */
    TP_ASK_SET,
    TP_ASK_PRESTART, /* argument: at most how many. reply: value is how many */
    TP_ASK_PAUSE,    /* argument: 1 to pause, 0 to resume */
    TP_ASK_SHUTDOWN,
    TP_ASK_SHUTDOWN_NOW, /* argument: 1 to keep the jobs. reply: a file of `value` struct tp_drained */
    TP_ASK_RELOAD,       /* these three are answered when it has happened */
    TP_ASK_ROOM,
    TP_ASK_TERMINATION,
};

struct tp_request {
    /* These two stay first in every release, so that a mismatch can always be told. */
    uint32_t magic, version;
    uint32_t verb, unused;
    uint64_t argument;
    tp_settings settings;
};

struct tp_attachment {
    uint32_t client, serial, capacity;
};

/* A failed reply is followed by its cause, as text, and a reply to TP_ASK_STATUS by the status. */
struct tp_reply {
    int32_t error; /* 0 or a negative errno; first in every release, like the cause's offset */
    struct tp_attachment attachment;
    uint64_t value;
};

struct tp_drained {
    uint64_t tag;
    uint64_t is_job;
};

/* What the supervisor has had to put right after a death. */
enum tp_repair {
    TP_REPAIR_HELD_SLOT,    /* freed: its client died while filling it, or before it was accepted */
    TP_REPAIR_RESULT,       /* freed: its client left without releasing it */
    TP_REPAIR_QUEUED_TASK,  /* cancelled: its client left */
    TP_REPAIR_RUNNING_TASK, /* interrupted: its client left */
    TP_REPAIR_CRASHED_TASK, /* ended: its worker died */
    TP_REPAIR_MAILBOX,      /* a dead worker's next task went to another */
    TP_REPAIR_ANNOUNCEMENT, /* a waiter was told again */
    TP_REPAIR_ORPHAN,       /* a dead worker's descendant was killed */
    TP_REPAIR_KEEPER_RESTART,
    TP_REPAIRS
};

struct tp_worker_status {
    int32_t pid;      /* 0 while it cannot be started */
    uint16_t handler; /* if active: a place in the table of names, see tp_status.text */
    uint8_t active, stopped;
    uint64_t job; /* 0 unless it runs one */
};

/* A task that took its worker with it. */
struct tp_casualty {
    int64_t time; /* Unix seconds */
    uint64_t job;
    int32_t wait_status;
    uint16_t handler, outcome;
};

enum { TP_CASUALTIES = 8 };

struct tp_status {
    tp_stats stats;
    tp_settings settings;
    int32_t pid;
    uint32_t has_keeper, handles, worker_count, casualty_count, text_bytes;
    uint64_t uptime_ms;
    uint64_t outcomes[TP_OUTCOMES];
    uint64_t replaced, recycled, failed_starts;
    uint64_t repairs[TP_REPAIRS];
    struct tp_casualty casualties[TP_CASUALTIES]; /* newest first */
    char start_error[TP_CAUSE_BYTES];             /* empty unless workers are failing to start */
    struct tp_worker_status workers[TP_SEATS];
    /* text_bytes of NUL-terminated strings: the module paths, an empty one, then TP_NAMES handler names by
     * place, empty where none is served. */
    char text[TP_MODULE_PATHS_BYTES + TP_NAMES * (TP_MAX_NAME + 1)];
};

/* A reply with what came along. */
struct tp_answer {
    struct tp_reply reply;
    int fds[3];
    size_t fd_count;
    struct tp_status *status; /* set by the caller of TP_ASK_STATUS */
};

/* -EPROTO sets tp_last_error. */
int tp_request_check(const void *message, size_t length);

/* These set tp_last_error on failure; -EPIPE means that the supervisor is gone. */
int tp_request_send(int socket, struct tp_request request);
int tp_answer_receive(int socket, struct tp_answer *answer);
int tp_ask(int socket, struct tp_request request, struct tp_answer *answer);

/* Reads the list that came with an answer to TP_ASK_SHUTDOWN_NOW into memory to be freed. */
int tp_answer_drained(const struct tp_answer *answer, struct tp_drained **tasks);

/* Sends a head and a body as one message. Returns the bytes sent, or a negative errno. */
ssize_t tp_send_with_fds(int socket, const void *head, size_t head_bytes, const void *body, size_t body_bytes,
                         const int *fds, size_t fd_count);

/* *fd_count is the room in fds, then how many came. -EMFILE: some were dropped, and the rest are closed. */
ssize_t tp_receive_with_fds(int socket, void *head, size_t head_bytes, void *body, size_t body_bytes,
                            int *fds, size_t *fd_count);

/* The kernel's limit for one message. */
enum { TP_MAX_PASSED_FDS = 253 };

/* Waits until the descriptor has one of the poll events, or has hung up. False: the deadline passed. */
bool tp_await_fd(int fd, short events, uint64_t deadline);
