/* Starting, opening and ending a pool. Runs in the parent. */
#include "core.h"

#include <sys/eventfd.h>

static PyObject *raise_last_error(int rc)
{
    PyObject *error =
        PyObject_CallFunction(PyExc_OSError, "iN", -rc, PyUnicode_DecodeFSDefault(tp_last_error()));
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

static PyObject *adopt(tp_pool *handle, PyObject *explain, size_t workers, int spill_fd)
{
    struct pool *pool = (struct pool *)PyType_GenericAlloc(pool_type, 0);
    if (pool && (pool->due = PyList_New(0)) &&
        (pool->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0) {
        pool->handle = handle;
        pool->is_foreign = spill_fd < 0;
        pool->explain = Py_NewRef(explain);
        pool->sent = (struct link){&pool->sent, &pool->sent};
        pool->backlog = (struct link){&pool->backlog, &pool->backlog};
        pool->workers = workers;
        pool->spill_fd = spill_fd;
        return (PyObject *)pool;
    }
    if (!PyErr_Occurred())
        PyErr_SetFromErrno(PyExc_OSError);
    tp_close(handle);
    Py_XDECREF((PyObject *)pool);
    return NULL;
}

struct creation {
    tp_pool_options options;
    tp_pool *handle;
    int rc;
};

static void create(void *arg)
{
    struct creation *creation = arg;
    creation->rc = tp_create(&creation->options, &creation->handle);
}

static int create_afresh(struct creation *creation, PyObject *command)
{
    Py_ssize_t count = PyList_Size(command);
    const char **argv = PyMem_Calloc((size_t)count + 1, sizeof *argv);
    if (!argv) {
        PyErr_NoMemory();
        return -1;
    }
    for (Py_ssize_t i = 0; i < count; i++)
        argv[i] = PyBytes_AsString(PyList_GetItem(command, i));
    creation->options.argv = argv;
    PyThreadState *thread = PyEval_SaveThread();
    create(creation);
    PyEval_RestoreThread(thread);
    PyMem_Free((void *)argv);
    return 0;
}

PyObject *pool_create(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *command, *explain;
    int spill_fd;
    unsigned workers;
    unsigned long long max_tasks, grace_ms, memory_bytes;
    if (!PyArg_ParseTuple(args, "OOi(IKKK)", &command, &explain, &spill_fd, &workers, &max_tasks, &grace_ms,
                          &memory_bytes))
        return NULL;
    tp_settings settings = {
        .size = sizeof settings,
        .given = TP_SET_CORE | TP_SET_MAX | TP_SET_QUEUE | TP_SET_GRACE | TP_SET_MAX_TASKS | TP_SET_MEMORY,
        .core = workers,
        .max = workers,
        .queue = QUEUE_LENGTH,
        .grace_ms = grace_ms,
        .max_tasks = max_tasks,
        .memory_bytes = memory_bytes,
    };
    struct creation creation = {.options = {.size = sizeof(tp_pool_options),
                                            .settings = &settings,
                                            .init = command == Py_None ? relay_init : NULL}};
    int rc = command == Py_None ? worker_fork(create, &creation) : create_afresh(&creation, command);
    if (rc != 0)
        return rc < 0 ? NULL : Py_NewRef(Py_None);
    return creation.rc < 0 ? raise_last_error(creation.rc)
                           : adopt(creation.handle, explain, workers, spill_fd);
}

PyObject *pool_open(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    PyObject *explain;
    tp_pool *handle;
    tp_outline outline = {.size = sizeof outline};
    if (!PyArg_ParseTuple(args, "zO", &name, &explain))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = tp_open(name, &handle);
    PyEval_RestoreThread(thread);
    if (rc < 0)
        return raise_last_error(rc);
    tp_peek(handle, NULL, &outline);
    return adopt(handle, explain, outline.max, -1);
}

PyObject *pool_explain(struct pool *pool, const struct future *future, const tp_result *result)
{
    const char *report = "";
    PyObject *reply;
    if (result->outcome == TP_CANCELLED)
        return PyObject_CallNoArgs(pool->breakage);
    if (result->outcome == TP_CRASHED && tp_crash_report(pool->handle, future->id, &report) < 0)
        report = "";
    if (pool->is_foreign)
        reply = PyBytes_FromStringAndSize(result->data, (Py_ssize_t)result->len);
    else
        reply =
            result->len ? message_read_value(result->data, result->len, pool->spill_fd) : Py_NewRef(Py_None);
    return PyObject_CallFunction(pool->explain, "OiiiINN", pool, result->outcome, result->code,
                                 result->signal, future ? future->header.serial : 0, reply,
                                 PyUnicode_DecodeFSDefault(report));
}

static PyObject *close_when_done(struct pool *self, PyObject *Py_UNUSED(unused))
{
    self->is_closing = true;
    pool_wake(self, LISTENING);
    return Py_NewRef(Py_None);
}

static PyObject *unfinished(struct pool *self, PyObject *Py_UNUSED(unused))
{
    PyObject *futures = PyList_New(0);
    struct link *lists[] = {&self->backlog, &self->sent};
    for (int i = 0; i < 2; i++)
        for (struct link *link = lists[i]->previous; futures && link != lists[i]; link = link->previous)
            if (PyList_Append(futures, (PyObject *)future_at(link)) < 0)
                Py_CLEAR(futures);
    return futures;
}

static PyObject *break_down(struct pool *self, PyObject *breakage)
{
    if (!self->breakage)
        self->breakage = Py_NewRef(breakage);
    pool_wake(self, LISTENING);
    return Py_NewRef(Py_None);
}

static PyObject *drop_grace(struct pool *self, PyObject *Py_UNUSED(unused))
{
    if (self->handle)
        tp_set_settings(self->handle, &(tp_settings){.size = sizeof(tp_settings), .given = TP_SET_GRACE});
    return Py_NewRef(Py_None);
}

static void dealloc(struct pool *self)
{
    /* It is still open only if its collector never ran, or did not come along in a fork. */
    if (self->handle) {
        tp_close(self->handle);
        close(self->wake_fd);
    }
    Py_XDECREF(self->explain);
    Py_XDECREF(self->breakage);
    Py_XDECREF(self->due);
    PyObject_Free(self);
    Py_DECREF(pool_type);
}

static PyMethodDef methods[] = {
    {"submit", METHOD(pool_submit), METH_FASTCALL, NULL},
    {"submit_each", METHOD(pool_submit_each), METH_VARARGS, NULL},
    {"collect", METHOD(pool_collect), METH_NOARGS, NULL},
    {"close_when_done", METHOD(close_when_done), METH_NOARGS, NULL},
    {"unfinished", METHOD(unfinished), METH_NOARGS, NULL},
    {"break_down", METHOD(break_down), METH_O, NULL},
    {"drop_grace", METHOD(drop_grace), METH_NOARGS, NULL},
    {0},
};

PyType_Spec pool_spec = {
    .name = "tpool._core.Pool",
    .basicsize = sizeof(struct pool),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, dealloc}, {Py_tp_methods, methods}, {0}},
};
