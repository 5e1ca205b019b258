#include "cli/record.h"

#include "cli/ids.h"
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

static json_t *json_ids(struct bytes ids)
{
    json_t *array = json_array();
    FOR_EACH_ID (id, ids)
        json_array_append_new(array, json_integer((json_int_t)id));
    return array;
}

static json_t *json_needs(const char *needs)
{
    struct amounts amounts;
    json_t *object = json_object();
    parse_needs(needs, 0, &amounts);
    for (size_t i = 0; i < amounts.count; i++)
        json_object_set_new(object, amounts.at[i].name, json_integer((json_int_t)amounts.at[i].value));
    return object;
}

static json_t *json_gpus(const char *list)
{
    json_t *array = list ? json_array() : json_null();
    for (size_t length; list && *list; list += length + (list[length] == ','))
        json_array_append_new(array, json_text(list, length = strcspn(list, ",")));
    return array;
}

static json_t *scheduling_json(const struct record *record)
{
    const struct job_options *options = &record->options;
    /* clang-format off */
    return must(json_pack("{sI sI so so so so sI so so so so so}",
        "priority", (json_int_t)options->priority,
        "slots", (json_int_t)(options->slots ? options->slots : 1),
        "needs", json_needs(options->needs),
        "gpus", json_gpus(record->gpus),
        "not_before", json_time(options->not_before),
        "timeout_ms", options->timeout_ms ? json_integer((json_int_t)options->timeout_ms) : json_null(),
        "retries", (json_int_t)options->retries,
        "after", json_ids(options->after),
        "after_any", json_ids(options->after_any),
        "waiting_for", json_c_string(record->waiting_for),
        "cpu_ms", record->cpu_ms < 0 ? json_null() : json_integer(record->cpu_ms),
        "max_rss_bytes", record->max_rss_bytes < 0 ? json_null() : json_integer(record->max_rss_bytes)));
    /* clang-format on */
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
    json_object_update_new(object, must(json_pack("{so sI sb so so so}",
        "label", json_c_string(record->options.label),
        "attempts", (json_int_t)record->attempts,
        "caller_ran", record->caller_ran,
        "submitted", json_time(record->submitted_ms),
        "started", json_time(record->started_ms),
        "ended", json_time(record->ended_ms))));
    /* clang-format on */
    if (record->is_job)
        json_object_update_new(object, scheduling_json(record));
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
