/* Defaults and validity of a pool's settings, and the size-prefixed structs of the public interface. */
#pragma once

#include <tpool.h>

#define TP_SET_ALL 0x1ffU
#define TP_DEFAULT_QUEUE 131072

/* Copies the fields that `changes` gives, and marks them as given. */
void tp_settings_merge(tp_settings *settings, const tp_settings *changes);

/* Fills in whatever is not given, as `start` does. */
void tp_settings_complete(tp_settings *settings);

/* For complete settings. -EINVAL sets tp_last_error. */
int tp_settings_check(const tp_settings *settings);

/* Reads a caller's struct, from this release or a later one, into one of ours. -EINVAL if it is too short, or
 * sets a field that we do not know. */
int tp_struct_import(void *ours, size_t our_size, const void *theirs);

/* Fills a caller's struct, keeping its size. */
int tp_struct_export(void *theirs, const void *ours, size_t our_size);
