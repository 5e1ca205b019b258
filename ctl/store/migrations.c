/* The store's format, as the steps that lead to it. A new store takes them all. A step that has been released
 * never changes: add another, and tests/compat tries it on the stores that the releases wrote. */
#include "store/sql.h"

/* Times are milliseconds since 1970. argv and environments are NUL-terminated strings, as is cwd. */
/* clang-format off */
static const char *const migrations[] = {
    "CREATE TABLE environments (id INTEGER PRIMARY KEY, hash INTEGER NOT NULL, variables BLOB NOT NULL);"
    "CREATE INDEX environments_by_hash ON environments (hash);"

    "CREATE TABLE jobs (\n"
    "  id INTEGER PRIMARY KEY AUTOINCREMENT,\n"
    "  state INTEGER NOT NULL,                  -- ok failed crashed timeout cancelled discarded lost queued running waiting\n"
    "  slot INTEGER,                            -- of its task, while it has one\n"
    "  ready_at INTEGER,                        -- waiting: 0 for room, NULL for other jobs, else monotonic ms\n"
    "  token INTEGER NOT NULL,                  -- of its submit, so that a repeat is recognised\n"
    "  claim INTEGER,                           -- likewise, of the worker that started it\n"
    "  timeout_ms INTEGER NOT NULL,\n"
    "  retries INTEGER NOT NULL,\n"
    "  retries_used INTEGER NOT NULL DEFAULT 0,\n"
    "  attempts INTEGER NOT NULL DEFAULT 0,\n"
    "  caller_ran INTEGER NOT NULL DEFAULT 0,\n"
    "  cancel_asked INTEGER NOT NULL DEFAULT 0,\n"
    "  reported INTEGER NOT NULL DEFAULT 0,\n"
    "  code INTEGER, signal INTEGER, reason BLOB,\n"
    "  submitted INTEGER NOT NULL, started INTEGER, ended INTEGER,\n"
    "  label BLOB, unique_key BLOB,\n"
    "  environment INTEGER NOT NULL, umask INTEGER NOT NULL, cwd BLOB NOT NULL, argv BLOB NOT NULL);"
    "CREATE INDEX unfinished_jobs ON jobs (state, ready_at) WHERE state >= 7;"
    "CREATE INDEX unreported_jobs ON jobs (reported) WHERE reported = 0;"
    "CREATE INDEX failures_by_time ON jobs (ended) WHERE state IN (1, 2, 3, 6);"
    "CREATE INDEX jobs_by_label ON jobs (label) WHERE label IS NOT NULL;"
    "CREATE INDEX jobs_by_key ON jobs (unique_key) WHERE unique_key IS NOT NULL AND state >= 7;"

    "CREATE TABLE needs (                       -- a row goes when the needed job is ok\n"
    "  job INTEGER NOT NULL, needed INTEGER NOT NULL, PRIMARY KEY (job, needed)) WITHOUT ROWID;"
    "CREATE INDEX needs_by_needed ON needs (needed);",

    /* limits: see struct command. A job from before this step runs with the pool's.
     * padding: SQLite moves up to a page of each row about, which leaves copies that secure_delete misses.
     * The rest of the row stays in pages of its own, which it does erase. */
    "ALTER TABLE environments RENAME TO unpadded;"
    "CREATE TABLE environments (id INTEGER PRIMARY KEY, hash INTEGER NOT NULL,\n"
    "  padding BLOB NOT NULL DEFAULT (zeroblob(4096)), variables BLOB NOT NULL, limits BLOB NOT NULL);"
    "INSERT INTO environments (id, hash, variables, limits) SELECT id, hash, variables, x'' FROM unpadded;"
    "DROP TABLE unpadded;"
    "CREATE INDEX environments_by_hash ON environments (hash);"

    "ALTER TABLE jobs ADD COLUMN kill_leftovers INTEGER NOT NULL DEFAULT 0;"

    "CREATE TABLE receipts (                    -- of requests that were carried out, and may be repeated\n"
    "  made INTEGER NOT NULL, token INTEGER NOT NULL, answer BLOB NOT NULL,\n"
    "  PRIMARY KEY (made, token)) WITHOUT ROWID;"

    "CREATE INDEX jobs_by_environment ON jobs (environment);"
    "DELETE FROM environments WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE environment = environments.id);"

    "CREATE TABLE unsettled (                   -- `needed` has ended; `job` and later ones do not show it yet\n"
    "  turn INTEGER PRIMARY KEY, needed INTEGER NOT NULL, outcome INTEGER NOT NULL, job INTEGER NOT NULL);"

    /* Scheduling. sql.h has the values of waits_for. The delays of the first format were on a clock that a
     * reboot starts again, so they end here. */
    "ALTER TABLE jobs RENAME COLUMN ready_at TO waits_for;"
    "UPDATE jobs SET waits_for = 0 WHERE state >= 7 AND waits_for > 0;"
    "ALTER TABLE jobs ADD COLUMN priority INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN turn INTEGER;" /* its place among those of its priority; see schedule.c */
    "ALTER TABLE jobs ADD COLUMN not_before INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN slots INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN slots_held INTEGER NOT NULL DEFAULT 1;"
    "ALTER TABLE jobs ADD COLUMN gpu_count INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN gpus BLOB;"
    "ALTER TABLE jobs ADD COLUMN needs BLOB;"
    "ALTER TABLE jobs ADD COLUMN line BLOB NOT NULL DEFAULT x'';" /* the names of all that it needs */
    "ALTER TABLE jobs ADD COLUMN lacked INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN holder INTEGER;"                 /* the pid of its worker or guardian */
    "ALTER TABLE jobs ADD COLUMN has_stdin INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN merges INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN max_output INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN cpu_ms INTEGER;"
    "ALTER TABLE jobs ADD COLUMN max_rss_bytes INTEGER;"
    "ALTER TABLE jobs ADD COLUMN after BLOB;"
    "ALTER TABLE jobs ADD COLUMN after_any BLOB;"
    "ALTER TABLE needs ADD COLUMN takes_any INTEGER NOT NULL DEFAULT 0;"
    "UPDATE jobs SET turn = id << 20 WHERE state >= 7;"
    "CREATE INDEX queued_jobs ON jobs (priority DESC, turn) WHERE state = 7;"
    "CREATE INDEX ready_jobs ON jobs (line, priority DESC, coalesce(turn, id << 20))"
    "  WHERE state = 9 AND waits_for = 0;"
    "CREATE INDEX timed_jobs ON jobs (not_before) WHERE state = 9 AND waits_for = 1;"

    "CREATE TABLE shares (                      -- what queued and running jobs have been promised\n"
    "  job INTEGER NOT NULL, name BLOB NOT NULL, amount INTEGER NOT NULL,\n"
    "  priority INTEGER NOT NULL, turn INTEGER NOT NULL, PRIMARY KEY (job, name)) WITHOUT ROWID;"
    "CREATE INDEX shares_by_rank ON shares (name, priority, turn DESC);"
    "CREATE TABLE promised (name BLOB PRIMARY KEY, amount INTEGER NOT NULL) WITHOUT ROWID;" /* their sums */

    "CREATE TABLE traded (job INTEGER PRIMARY KEY); -- its task may still have another's tag",
};
/* clang-format on */

const int store_version = sizeof migrations / sizeof *migrations;

/* Each step is one transaction, so a kill leaves the store whole, in one format or the next. */
void migrate_from(int version)
{
    char marks[96];
    for (; version < store_version; version++) {
        snprintf(marks, sizeof marks, "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
                 STORE_APPLICATION_ID, version + 1);
        sql_script("BEGIN IMMEDIATE");
        sql_script(migrations[version]);
        sql_script(marks);
    }
}
