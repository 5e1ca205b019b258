#include "cli/record.h"

#include "cli/report.h"

#include <string.h>

const char *state_name(int state)
{
    static const char *const names[JOB_STATES] = {"ok",        "failed", "crashed", "timeout", "cancelled",
                                                  "discarded", "lost",   "queued",  "running", "waiting"};
    return state >= 0 && state < JOB_STATES ? names[state] : "unknown";
}

static json_t *json_time(int64_t ms)
{
    char text[TIME_TEXT_BYTES];
    return ms ? json_string(format_time(ms, text)) : json_null();
}

json_t *record_json(const struct record *record)
{
    json_t *argv = json_array();
    for (size_t at = 0; at < record->argv.length; at += strlen(record->argv.at + at) + 1)
        json_array_append_new(argv, json_c_string(record->argv.at + at));
    bool has_signal = record->state == TP_CRASHED && record->signal;
    bool has_code = record->state <= TP_CRASHED && !has_signal;
    /* clang-format off */
    json_t *object = must(json_pack("{sI ss so so so so so}",
        "id", (json_int_t)record->id,
        "state", state_name(record->state),
        "code", has_code ? json_integer(record->code) : json_null(),
        "signal", has_signal ? json_integer(record->signal) : json_null(),
        "reason", json_c_string(record->reason),
        "argv", argv,
        "cwd", json_c_string(record->cwd)));
    add_job_options_json(&record->options, object);
    json_object_update_new(object, must(json_pack("{sI sb so so so}",
        "attempts", (json_int_t)record->attempts,
        "caller_ran", record->caller_ran,
        "submitted", json_time(record->submitted_ms),
        "started", json_time(record->started_ms),
        "ended", json_time(record->ended_ms))));
    /* clang-format on */
    return object;
}

const char *describe_outcome(int state, int code, int signal, const char *reason)
{
    static char text[1024];
    char detail[64] = "";
    if (state == TP_CRASHED && signal && sigabbrev_np(signal))
        snprintf(detail, sizeof detail, " with SIG%s (signal %d)", sigabbrev_np(signal), signal);
    else if (state == TP_CRASHED && signal)
        snprintf(detail, sizeof detail, " with signal %d", signal);
    else if (state == TP_CRASHED)
        snprintf(detail, sizeof detail, " by exiting with code %d", code);
    else if (state == TP_FAILED)
        snprintf(detail, sizeof detail, " with code %d", code);
    snprintf(text, sizeof text, "%s%s%s%s", state_name(state), detail, reason && *reason ? ": " : "",
             reason ? reason : "");
    return text;
}
