#include "common/record.h"

#include "common/report.h"
#include "common/units.h"

#include <string.h>

const char *state_name(int state)
{
    static const char *const names[JOB_STATES] = {"ok",        "failed", "crashed", "timeout", "cancelled",
                                                  "discarded", "lost",   "queued",  "running", "waiting"};
    return state >= 0 && state < JOB_STATES ? names[state] : "unknown";
}

const char *policy_name(uint32_t policy)
{
    static const char *const names[] = {"abort", "block", "caller-runs", "discard", "discard-oldest"};
    return policy <= TP_POLICY_DISCARD_OLDEST ? names[policy] : "unknown";
}

static json_t *json_time(int64_t ms)
{
    char text[TIME_TEXT_BYTES];
    return ms ? json_string(format_time(ms, text)) : json_null();
}

static json_t *json_c_string(const char *string)
{
    return json_text(string, string ? strlen(string) : 0);
}

json_t *record_json(const struct record *record)
{
    json_t *argv = json_array();
    for (size_t at = 0; at < record->argv.length; at += strlen(record->argv.at + at) + 1)
        json_array_append_new(argv, json_c_string(record->argv.at + at));
    bool has_signal = record->state == TP_CRASHED && record->signal;
    bool has_code = record->state <= TP_CRASHED && !has_signal;
    /* clang-format off */
    return must(json_pack("{sI ss so so so so so so sI sb so so so}",
        "id", (json_int_t)record->id,
        "state", state_name(record->state),
        "code", has_code ? json_integer(record->code) : json_null(),
        "signal", has_signal ? json_integer(record->signal) : json_null(),
        "reason", json_c_string(record->reason),
        "argv", argv,
        "cwd", json_c_string(record->cwd),
        "label", json_c_string(record->label),
        "attempts", (json_int_t)record->attempts,
        "caller_ran", record->caller_ran,
        "submitted", json_time(record->submitted_ms),
        "started", json_time(record->started_ms),
        "ended", json_time(record->ended_ms)));
    /* clang-format on */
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

uint64_t parse_job_id(const char *text)
{
    uint64_t id;
    if (!parse_count(text, &id) || id == 0 || id > INT64_MAX)
        die(STATUS_MISUSE, "\"%.200s\" is not a job id", text);
    return id;
}
