/* The order of jobs, and what they have been promised. Runs in whichever process holds the store's lock.
 *
 * Jobs are ranked by priority and then by turn. A job's turn is its id, shifted to leave room for those that
 * join the back of the queue in between. Every question here is answered from an index. */
#include "store/sql.h"

#include <string.h>

#define TURN "coalesce(turn, " OWN_TURN ")"
#define ID_WHERE(...) (uint64_t) SQL("SELECT id FROM jobs " __VA_ARGS__)

bool store_read_needs(uint64_t id, struct amounts *needs)
{
    sqlite3_stmt *row = QUERY("SELECT needs, gpu_count FROM jobs WHERE id = ?", SQL_INT(id));
    needs->count = 0;
    bool is_read =
        sql_next(row) && parse_needs(column_string(row, 0), (uint64_t)sqlite3_column_int64(row, 1), needs);
    sqlite3_reset(row);
    return is_read;
}

static bool has_needs(uint64_t id)
{
    return SQL("SELECT length(line) FROM jobs WHERE id = ?", SQL_INT(id));
}

uint64_t store_promised(const char *name)
{
    return (uint64_t)SQL("SELECT amount FROM promised WHERE name = ?", sql_string(name));
}

uint64_t store_share(uint64_t id, const char *name)
{
    return (uint64_t)SQL("SELECT amount FROM shares WHERE job = ? AND name = ?", SQL_INT(id),
                         sql_string(name));
}

uint64_t store_in_use(const char *name)
{
    return (uint64_t)SQL(
        "SELECT sum(amount) FROM jobs CROSS JOIN shares ON job = id AND name = ? WHERE " IS_RUNNING,
        sql_string(name));
}

void store_set_share(uint64_t id, const char *name, uint64_t amount)
{
    SQL("INSERT INTO promised VALUES (?, ?) ON CONFLICT DO UPDATE SET amount = amount + excluded.amount",
        sql_string(name), SQL_INT(amount - store_share(id, name)));
    SQL("INSERT OR REPLACE INTO shares SELECT id, ?, ?, priority, turn FROM jobs WHERE id = ?",
        sql_string(name), SQL_INT(amount), SQL_INT(id));
}

void take_shares(uint64_t id)
{
    struct amounts needs;
    store_read_needs(id, &needs);
    for (size_t i = 0; i < needs.count; i++)
        store_set_share(id, needs.at[i].name, needs.at[i].value);
}

void release_shares(uint64_t id)
{
    if (!has_needs(id))
        return;
    /* Even with no share it may have been holding others up. */
    store_may_have_ready = true;
    SQL("UPDATE promised SET amount = promised.amount - shares.amount FROM shares"
        " WHERE shares.job = ? AND shares.name = promised.name",
        SQL_INT(id));
    SQL("DELETE FROM shares WHERE job = ?", SQL_INT(id));
}

uint64_t store_last_sharer(const char *name)
{
    return (uint64_t)SQL("SELECT job FROM shares INDEXED BY shares_by_rank CROSS JOIN jobs ON id = job"
                         " WHERE name = ? AND state = " STATE_QUEUED
                         " ORDER BY shares.priority, shares.turn DESC LIMIT 1",
                         sql_string(name));
}

uint64_t store_overdrawn_sharer(const struct amounts *totals)
{
    uint64_t id = 0;
    sqlite3_stmt *row = QUERY("SELECT name, amount FROM promised WHERE amount > 0");
    while (!id && sql_next(row)) {
        const char *name = column_string(row, 0);
        if (name && (uint64_t)sqlite3_column_int64(row, 1) > amount_of(totals, name))
            id = store_last_sharer(name);
    }
    sqlite3_reset(row);
    return id;
}

#define FIRST_READY(line)                                                                          \
    "INDEXED BY ready_jobs WHERE state = " STATE_WAITING " AND waits_for = " FOR_TURN " AND " line \
    " ORDER BY line, priority DESC, " TURN " LIMIT 1"

void store_select_line_heads(struct buffer *ids)
{
    for (uint64_t id = ID_WHERE(FIRST_READY("true")); id;
         id = ID_WHERE(FIRST_READY("line > (SELECT line FROM jobs WHERE id = ?)"), SQL_INT(id)))
        add_id(ids, id);
}

uint64_t store_best_queued(void)
{
    return ID_WHERE("INDEXED BY queued_jobs WHERE state = " STATE_QUEUED
                    " ORDER BY priority DESC, turn LIMIT 1");
}

uint64_t store_oldest_of_lowest(void)
{
    return ID_WHERE("INDEXED BY queued_jobs WHERE state = " STATE_QUEUED
                    " AND id > 0 AND turn > 0 AND priority ="
                    " (SELECT min(priority) FROM jobs INDEXED BY queued_jobs WHERE state = " STATE_QUEUED ")"
                    " ORDER BY turn LIMIT 1");
}

uint32_t store_count_queued_tasks(uint32_t most)
{
    return (uint32_t)SQL("SELECT count(*) FROM (SELECT 1 FROM jobs WHERE " IS_UNFINISHED
                         " AND state = " STATE_QUEUED " AND slot IS NOT NULL LIMIT ?)",
                         SQL_INT(most));
}

uint64_t store_count_waiting(void)
{
    return (uint64_t)SQL("SELECT count(*) FROM jobs INDEXED BY unfinished_jobs WHERE " IS_WAITING
                         " AND id > 0");
}

uint32_t store_reserved_slots(void)
{
    return (uint32_t)SQL("SELECT sum(slots_held - (slot IS NOT NULL)) FROM jobs WHERE " IS_RUNNING
                         " AND (id < 0 OR slots_held > 1)");
}

uint32_t store_places_awaiting_borrowers(void)
{
    return (uint32_t)SQL("SELECT sum(slots_held) FROM jobs NOT INDEXED WHERE id < 0 AND priority > ?"
                         " AND state <> " STATE_RUNNING,
                         SQL_INT(MOST_PRIORITY));
}

void store_select_runs(struct buffer *ids)
{
    sql_collect_ids(QUERY("SELECT id FROM jobs WHERE id < 0"), ids);
}

void store_select_holders(struct buffer *ids)
{
    sql_collect_ids(QUERY("SELECT id FROM jobs WHERE " IS_RUNNING), ids);
}

const char *store_read_gpus(uint64_t id, struct buffer *gpus)
{
    sqlite3_stmt *row = QUERY("SELECT gpus FROM jobs WHERE id = ?", SQL_INT(id));
    const char *list = sql_next(row) ? column_string(row, 0) : NULL;
    gpus->length = 0;
    buffer_add_string(gpus, list ? list : "");
    sqlite3_reset(row);
    return gpus->at;
}

void store_hold(uint64_t id, pid_t holder, uint32_t slots, const char *gpus)
{
    SQL("UPDATE jobs SET holder = ?, slots_held = ?, gpus = ? WHERE id = ?", SQL_INT(holder), SQL_INT(slots),
        sql_string(gpus), SQL_INT(id));
}

void store_set_slot(uint64_t id, int64_t slot)
{
    SQL("UPDATE jobs SET slot = nullif(?, -1) WHERE id = ?", SQL_INT(slot), SQL_INT(id));
}

void store_trade(uint64_t id, int64_t slot)
{
    store_set_slot(id, slot);
    SQL("INSERT OR IGNORE INTO traded VALUES (?)", SQL_INT(id));
}

void store_select_traded(struct buffer *ids)
{
    sql_collect_ids(QUERY("SELECT job FROM traded"), ids);
}

void store_forget_trades(void)
{
    SQL("DELETE FROM traded");
}

void store_begin_pool(void)
{
    store_forget_trades();
    SQL("UPDATE jobs SET slot = NULL, holder = NULL WHERE id < 0");
}

void store_put_first(uint64_t id)
{
    SQL("UPDATE jobs SET turn = 0 WHERE id = ? AND id > 0 AND " IS_PLAIN, SQL_INT(id));
}

void store_note_lack(uint64_t id, uint64_t lacked)
{
    SQL("UPDATE jobs SET lacked = ? WHERE id = ?", SQL_INT(lacked), SQL_INT(id));
}

void store_set_aside(uint64_t id)
{
    SQL("UPDATE jobs SET waits_for = " FOR_LARGER_POOL " WHERE id = ?", SQL_INT(id));
}

static bool make_ready(uint64_t id)
{
    if (id)
        SQL("UPDATE jobs SET waits_for = " FOR_TURN " WHERE id = ?", SQL_INT(id));
    store_may_have_ready |= id != 0;
    return id;
}

bool store_take_back(void)
{
    return make_ready(ID_WHERE("WHERE " IS_WAITING " AND waits_for = " FOR_LARGER_POOL " LIMIT 1"));
}

#define TIMED "FROM jobs INDEXED BY timed_jobs WHERE state = " STATE_WAITING " AND waits_for = " FOR_TIME

bool store_end_delay(int64_t now_ms)
{
    return make_ready((uint64_t)SQL("SELECT id " TIMED " AND not_before <= ? LIMIT 1", SQL_INT(now_ms)));
}

int64_t store_next_time(void)
{
    return SQL("SELECT min(not_before) " TIMED);
}

void store_edit(uint64_t id, const struct edit *edit)
{
    store_may_have_ready = true;
    if (edit->sets_timeout)
        SQL("UPDATE jobs SET timeout_ms = ? WHERE id = ?", SQL_INT(edit->timeout_ms), SQL_INT(id));
    if (edit->sets_priority) {
        SQL("UPDATE jobs SET priority = ?1, turn = " OWN_TURN " WHERE id = ?2 AND priority <> ?1",
            SQL_INT(edit->priority), SQL_INT(id));
        SQL("UPDATE shares SET priority = ? WHERE job = ?", SQL_INT(edit->priority), SQL_INT(id));
    }
    if (edit->sets_not_before)
        SQL("UPDATE jobs SET not_before = ?1, waits_for = iif(waits_for IS NULL, NULL, iif(?1 > ?2, " FOR_TIME
            ", " FOR_TURN ")) WHERE id = ?3",
            SQL_INT(edit->not_before), SQL_INT(unix_ms()), SQL_INT(id));
}
