/* Why a job waits, as a sentence. Runs in the commands that show records, and needs no pool. */
#include "store/sql.h"

#include "cli/when.h"
#include "control/home.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <sys/param.h>

enum { MOST_NAMED = 3 };

static char sentence[1024];

/* These are looked up once in a transaction, not for each job. */
static struct resources resources;
static struct buffer heads;
static bool is_known, has_pool;

void forget_pool_facts(void)
{
    is_known = false;
}

__attribute__((format(printf, 1, 2))) static void say(const char *format, ...)
{
    size_t length = strlen(sentence);
    va_list values;
    va_start(values, format);
    vsnprintf(sentence + length, sizeof sentence - length, format, values);
    va_end(values);
}

static void say_job(uint64_t id)
{
    if (is_run(id))
        say("a `tpctl run`");
    else
        say("job %" PRIu64, id);
}

/* The query gives up to MOST_NAMED + 1 ids. Returns how many. */
static size_t say_jobs(const char *before, sqlite3_stmt *query)
{
    size_t count = 0;
    for (; sql_next(query); count++) {
        say("%s", count == 0 ? before : count < MOST_NAMED ? ", " : " and others");
        if (count < MOST_NAMED)
            say_job((uint64_t)sqlite3_column_int64(query, 0));
    }
    return count;
}

static bool is_gpus(const struct amount *need)
{
    return strcmp(need->name, GPU_RESOURCE) == 0;
}

static void say_amount(const struct amount *need, uint64_t value)
{
    const struct amount *total = find_amount(&resources.totals, need->name);
    say("%s", format_amount(value, need->is_size || (total && total->is_size), (char[UNIT_TEXT_BYTES]){0}));
}

static void say_need(const struct amount *need)
{
    say("it needs ");
    say_amount(need, need->value);
    say(" %s%s, ", is_gpus(need) ? "" : "of ",
        !is_gpus(need)     ? need->name
        : need->value == 1 ? "GPU"
                           : "GPUs");
}

static bool say_if_too_large(const struct amount *need)
{
    uint64_t total = amount_of(&resources.totals, need->name);
    if (need->value <= total)
        return false;
    say_need(need);
    say("but the pool has %s", total ? "only " : "none");
    if (total)
        say_amount(need, total);
    return true;
}

static bool say_if_taken(const struct amount *need)
{
    uint64_t total = amount_of(&resources.totals, need->name),
             unused = total - MIN(total, store_promised(need->name));
    if (need->value <= unused)
        return false;
    say_need(need);
    say("with ");
    say_amount(need, unused);
    say(" of ");
    say_amount(need, total);
    say(" free");
    say_jobs("; held by ",
             QUERY("SELECT job FROM shares INDEXED BY shares_by_rank WHERE name = ? AND amount > 0"
                   " ORDER BY priority DESC, turn LIMIT ?",
                   sql_string(need->name), SQL_INT(MOST_NAMED + 1)));
    return true;
}

static bool say_if_behind(const struct job *job, const struct amount *need)
{
    struct job head;
    struct amounts theirs;
    FOR_EACH_ID (id, bytes_of(heads)) {
        if (!store_read_job(id, &head) || !ranks_before(&head, job) || !store_read_needs(id, &theirs))
            continue;
        const struct amount *same = find_amount(&theirs, need->name);
        if (!same || !(head.lacked & lack_bit((size_t)(same - theirs.at))))
            continue;
        say_need(need);
        say("and is behind ");
        say_job(id);
        say(", which is waiting for the same");
        return true;
    }
    return false;
}

static bool say_if_lacking(uint64_t id)
{
    struct job job;
    struct amounts needs;
    bool is_said = false;
    store_read_needs(id, &needs);
    for (size_t i = 0; !is_said && i < needs.count; i++)
        is_said = say_if_too_large(&needs.at[i]);
    for (size_t i = 0; !is_said && i < needs.count; i++)
        is_said = say_if_taken(&needs.at[i]);
    for (size_t i = 0; !is_said && i < needs.count && store_read_job(id, &job); i++)
        is_said = say_if_behind(&job, &needs.at[i]);
    return is_said;
}

const char *why_waiting(const struct record *record)
{
    if (!is_known) {
        load_resources(store_dir(), &resources);
        heads.length = 0;
        store_select_line_heads(&heads);
        has_pool = tp_lock_holder(store_dir(), TP_LOCK_FILE) >= 0;
        is_known = true;
    }
    sentence[0] = '\0';
    if (say_jobs("it runs after ", QUERY("SELECT needed FROM needs WHERE job = ? LIMIT ?",
                                         SQL_INT(record->id), SQL_INT(MOST_NAMED + 1))))
        return sentence;
    if (record->options.not_before > unix_ms())
        say("it %s at %s", record->reason ? "will be tried again" : "may start",
            format_local_time(record->options.not_before, (char[LOCAL_TIME_BYTES]){0}));
    else if (!say_if_lacking(record->id))
        say(has_pool ? "the queue is full or closed" : "the pool is not running");
    return sentence;
}
