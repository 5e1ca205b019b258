/* The limits that the manual states. Every layer may include this. */
#pragma once

enum {
    TP_MAX_WORKERS = 1000,
    TP_MAX_HANDLES = 1000,
    TP_MAX_QUEUE = 500000,
    TP_MAX_HANDLERS = 512,
    TP_MAX_NAME = 64,
    TP_MODULE_PATHS_BYTES = 32768,
};
