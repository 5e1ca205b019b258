/* One call of a handler. It gets a private copy of a small input or a mapping of a large one, either way
 * behind guards, and never a pointer beside the control data or another task's bytes. */
#pragma once

#include "handler/module.h"

enum { TP_WINDOWS = 16 };

/* One extent, mapped by itself. Kept for later tasks, as faulting its pages in costs more than a copy. */
struct tp_window {
    uint32_t extent;
    void *start;
    uint64_t last_use;
};

/* Lasts for many calls, one after another. */
struct tp_task {
    struct tp_shm *shm;
    struct tp_slot *slot;
    uint32_t index;

    int code, signal;
    int reply_error;
    uint32_t input_length, reply_length;
    uint32_t reply_room; /* how much of the slot's reply extent is reserved; 0 if it has none */
    unsigned char short_reply[TP_INLINE_BYTES];

    void *input_copy;
    uint64_t window_uses;
    struct tp_window windows[TP_WINDOWS];
};

int tp_task_init(tp_task *task, struct tp_shm *shm);
void tp_task_destroy(tp_task *task);

/* Runs the task in a slot that the caller owns. */
void tp_task_call(tp_task *task, tp_module *module, uint32_t index, bool with_hooks);

/* Writes the result into the slot, and leaves the word to the caller. */
enum tp_outcome tp_task_commit(tp_task *task);
