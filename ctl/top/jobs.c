/* What top reads from the job store. */
#include "top/view.h"

#include "common/report.h"
#include "keeper/schema.h"
#include "keeper/store.h"

#include <inttypes.h>
#include <string.h>

static void set_command(char cell[CELL_BYTES], struct bytes argv)
{
    FILE *out = must(fmemopen(memset(cell, 0, CELL_BYTES), CELL_BYTES - 1, "w"));
    if (bytes_are_strings(argv))
        print_words(out, argv);
    fclose(out);
}

void read_running_job(uint64_t job, struct worker_row *row)
{
    sqlite3_stmt *query = QUERY("SELECT argv, state, started FROM jobs WHERE id = ?", SQL_INT(job));
    if (!store_next(query))
        return;
    set_command(row->command, column_bytes(query, 0));
    if (sqlite3_column_int(query, 1) == JOB_RUNNING)
        row->started_ms = sqlite3_column_int64(query, 2);
    sqlite3_reset(query);
}

size_t read_failed_jobs(struct failure_row rows[MOST_FAILURES])
{
    sqlite3_stmt *query = QUERY("SELECT id, ended, state, code, signal, argv FROM jobs WHERE " WENT_WRONG
                                " ORDER BY ended DESC, id DESC LIMIT ?",
                                SQL_INT(MOST_FAILURES));
    size_t count = 0;
    while (store_next(query)) {
        struct failure_row *row = &rows[count++];
        row->job = (uint64_t)sqlite3_column_int64(query, 0);
        row->ended_ms = sqlite3_column_int64(query, 1);
        snprintf(row->task, sizeof row->task, "job %" PRIu64, row->job);
        set_cell(row->outcome, describe_outcome(sqlite3_column_int(query, 2), sqlite3_column_int(query, 3),
                                                sqlite3_column_int(query, 4), NULL));
        set_command(row->command, column_bytes(query, 5));
    }
    return count;
}
