/* The job store's format. Every later release has to open it: a change raises STORE_VERSION and brings a
 * migration, tested on the stores in tests/fixtures. */
#pragma once

#include "common/record.h"

#define STORE_APPLICATION_ID 1953525612 /* "tpol" */
#define STORE_VERSION 1

extern const char store_schema[];

#define STATE_OK "0"
#define STATE_CANCELLED "4"
#define STATE_QUEUED "7"
#define STATE_RUNNING "8"
#define STATE_WAITING "9"
_Static_assert(TP_OK == 0 && TP_CANCELLED == 4 && JOB_QUEUED == 7 && JOB_RUNNING == 8 && JOB_WAITING == 9,
               "these numbers are in the store");

/* SQLite uses a partial index only if a query repeats its condition. */
#define HAS_ENDED "state < " STATE_QUEUED
#define WENT_WRONG "state IN (1, 2, 3, 6)" /* failed, crashed, timeout or lost */
#define IS_UNFINISHED "state >= " STATE_QUEUED
#define IS_RUNNING IS_UNFINISHED " AND state = " STATE_RUNNING
#define IS_WAITING IS_UNFINISHED " AND state = " STATE_WAITING
