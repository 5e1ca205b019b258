/* What the files of the extension tpool._core share. Unless a comment says otherwise, the caller holds the
 * GIL, which guards every field, and a failure is NULL or -1 with an exception set. */
#pragma once

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <tpool.h>

/* Under the limited API, Python.h leaves these out. */
#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A C function of any calling convention, for a PyMethodDef. */
#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* ---- module.c ---- */

/* The parts that are written in Python. _futures.py supplies them. */
extern struct hooks {
    PyObject *Future, *CancelledError, *InvalidStateError, *Interrupted;
    PyObject *wait, *call_back, *dumps, *loads, *name_of, *pack_error;
} hooks;

/* Clears the current exception, and returns it. */
PyObject *take_exception(void);

/* ---- message.c: calls and values as bytes ---- */

#define HANDLER "python"

/* What the handler returns. Unless it is RETURNED, the reply is a value that pack_error made. */
enum reply_code { RETURNED, RAISED, COULD_NOT_START };

/* A call begins with this, and a reply has none. */
struct call_header {
    uint32_t serial, limit_ms;
};

enum { SHORT_MESSAGE_BYTES = 2048 };

/* A message that is measured but not yet written: `head`, and then what `pickled` holds. */
struct message {
    size_t length, header_length, head_length;
    PyObject *pickled; /* what dumps returned, or NULL */
    char head[SHORT_MESSAGE_BYTES];
};

/* After a success, the caller must call message_clear. kwargs may be None. */
int message_of_call(struct message *message, struct call_header header, PyObject *fn, PyObject *args,
                    PyObject *kwargs);
int message_of_value(struct message *message, PyObject *value);
void message_write(const struct message *message, char *place);
void message_clear(struct message *message);

/* Moves the message to the spill file, and leaves a short one that says where it is. */
int message_spill(struct message *message, int spill_fd);

/* Whether reading it runs no Python code. */
bool message_is_plain(const char *data, size_t length);

PyObject *message_read_value(const char *data, size_t length, int spill_fd);

/* *kwargs may become NULL. The caller drops all three, even after a failure. */
int message_read_call(const char *data, size_t length, int spill_fd, PyObject **fn, PyObject **args,
                      PyObject **kwargs);

/* ---- names.c: functions that travel by name ---- */

/* Borrowed bytes, or NULL with no exception if the function has to be pickled. */
PyObject *name_of_function(PyObject *fn);
PyObject *function_of_name(const char *name, size_t length);

/* ---- spill.c: payloads that the pool has no room for ---- */

struct spill {
    uint64_t offset, length;
};

/* Each maps the payload. spill_create chooses its offset. */
char *spill_create(int fd, struct spill *spill);
char *spill_open(int fd, struct spill spill);
void spill_close(char *mapping, struct spill spill);
void spill_discard(int fd, struct spill spill);

/* ---- future.c and condition.c ---- */

struct link {
    struct link *previous, *next;
};

enum future_state { UNFINISHED, FINISHED, CANCELLED };

struct future {
    PyObject ob_base;
    struct link link;  /* in one of its pool's lists, which owns a reference, until it is done */
    struct pool *pool; /* NULL once it is done */
    tp_id id;          /* 0 unless the task is in the pool */
    PyObject *call;    /* (fn, args, kwargs), while it is in the backlog */
    PyObject *result, *exception, *waiters, *callbacks; /* each may be NULL */
    struct call_header header;
    size_t input_length;
    unsigned long lock_holder;
    unsigned lock_depth;
    enum future_state state;
    bool is_watched, is_interrupted;
};

extern PyType_Spec future_spec, condition_spec;
extern PyTypeObject *future_type, *condition_type;

/* The lock is recursive. Taking it may release the GIL. */
void future_lock(struct future *future);
void future_unlock(struct future *future);
PyObject *condition_of(struct future *future);

/* These do nothing to a future that is done. future_fail takes over the reference. */
int future_settle(struct future *self, const tp_result *result);
int future_fail(struct future *self, PyObject *exception);

/* 1 if the future is cancelled, or will be when its task has ended; else 0 or -1. */
int future_cancel(struct future *self, bool even_if_running);

int future_call_back(struct future *self);

/* Settles it if its task has ended and that runs no Python code. */
void future_settle_if_plain(struct future *self);

/* ---- pool.c, submit.c and collector.c ---- */

/* How deeply the collector rests, and so what it has to be woken for. */
enum rest { AWAKE, LISTENING, NAPPING, ASLEEP };

struct pool {
    PyObject ob_base;
    tp_pool *handle; /* NULL once closed */
    bool is_foreign; /* opened by name: its handlers take and give bytes */
    bool is_closing;
    PyObject *explain;  /* makes the exception for a task that failed */
    PyObject *breakage; /* NULL, or makes the exception for every task of a pool that is broken */
    PyObject *due;      /* futures whose callbacks the collector has to call */
    struct link sent, backlog;
    size_t sent_count, sent_bytes, watched_count, workers;
    unsigned waiting_threads;     /* those that use the handle without the GIL */
    unsigned long collector;      /* its thread */
    uint32_t serial, last_serial; /* of the latest task, now and when the collector last rested */
    int spill_fd, wake_fd;
    enum rest rest;
};

enum { QUEUE_LENGTH = 262144 };

extern PyType_Spec pool_spec;
extern PyTypeObject *pool_type;

PyObject *pool_create(PyObject *module, PyObject *args);
PyObject *pool_open(PyObject *module, PyObject *args);
PyObject *pool_submit(struct pool *pool, PyObject *const *args, Py_ssize_t count);
PyObject *pool_submit_each(struct pool *pool, PyObject *args);
PyObject *pool_collect(struct pool *pool, PyObject *unused);

/* Sends as much of the backlog as the pool has room for. */
void pool_send_backlog(struct pool *pool);

/* Releases the future's task, and the pool's reference to the future. */
void pool_forget(struct pool *pool, struct future *future);

/* Wakes the collector if it rests at least that deeply. */
void pool_wake(struct pool *pool, enum rest rest);
bool pool_is_collector(const struct pool *pool);

/* The exception for a task that did not succeed. One that was refused is TP_DISCARDED, with the error as its
 * code. The end of the pool itself is TP_LOST, with no future. */
PyObject *pool_explain(struct pool *pool, const struct future *future, const tp_result *result);

static inline struct future *future_at(struct link *link)
{
    return (struct future *)((char *)link - offsetof(struct future, link));
}

static inline bool list_is_empty(const struct link *list)
{
    return list->next == list;
}

/* ---- relay.c: a worker's two stacks. None of it needs the GIL. ---- */

/* Calls start, which calls tp_create or tp_serve with relay_init. Like fork, it returns more than once: 0 in
 * the caller, and 1 in each worker when that has its first task. -1 sets errno. */
int relay_split(void (*start)(void *arg), void *arg);
int relay_init(tp_module *module);

/* The worker's task. `task` is NULL when the worker is to leave. */
extern struct turn {
    tp_task *task;
    const char *input;
    size_t length;
} turn;

/* Ends the task with that code, and waits for the next turn. */
void relay_next(int code);

/* ---- worker.c and signals.c ---- */

PyObject *worker_split(PyObject *module, PyObject *unused);
PyObject *worker_serve(PyObject *module, PyObject *args);
PyObject *worker_raise_interrupt(PyObject *module, PyObject *args);

/* As relay_split, with all that Python needs around a fork. */
int worker_fork(void (*start)(void *arg), void *arg);

void signals_save(void);
void signals_restore(void);
PyObject *signals_file_crashes(PyObject *module, PyObject *fd);
PyObject *signals_take_crash(PyObject *module, PyObject *args);
