/* A pool's status, in the forms that programs read. A NULL status is a pool that is not running. */
#pragma once

#include "control/protocol.h"

#include <jansson.h>

/* See read_usage. */
json_t *usage_of(const char *pool, const struct tp_status *status);

json_t *status_json(const char *pool, const struct tp_status *status);

/* To stdout, in Prometheus's text format. */
void print_metrics(const char *pool, const struct tp_status *status);
