#!/usr/bin/env bash
# A reader with no pool brings the first release's store to today's format.
# shellcheck source=tests/compat/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/support/tracing.sh
source "$SOURCE/tests/support/tracing.sh"

FIXTURE=$SOURCE/tests/fixtures/store-1

copy_store() {
    rm -rf "$TPOOL_HOME"
    mkdir "$TPOOL_HOME"
    cp -r "$FIXTURE/default" "$TPOOL_HOME"
}

ask_store() { sqlite3 "$TPOOL_HOME/default/jobs.db" "$1"; }
dump_store() { ask_store .dump && ask_store 'PRAGMA user_version; PRAGMA integrity_check'; }

test_every_released_column_keeps_its_value() {
    copy_store
    local table queries=''
    for table in jobs environments needs sqlite_sequence; do
        queries+=$(ask_store "SELECT 'SELECT ' || group_concat('quote(' || name || ')') || ' FROM $table;'
                              FROM pragma_table_info('$table') WHERE name <> 'ready_at'")
    done
    ask_store "$queries" >before
    copy_store
    tpctl list >/dev/null
    (($(ask_store 'PRAGMA user_version') > 1))
    ask_store "$queries" | cmp before -
}

test_a_kill_at_any_call_that_changes_a_file_loses_nothing() {
    copy_store
    tpctl list --json >whole.json
    dump_store >whole.dump
    local call nth kills=0
    for call in pwrite64 '/^f(data)?sync$' /^ftruncate /^unlink; do
        for ((nth = 1; ; nth++)); do
            copy_store
            { strace -o calls -e "trace=$call" -e "inject=$call:signal=KILL:when=$nth" tpctl list || true; } &>/dev/null
            grep -q 'killed by SIGKILL' calls || break
            ((++kills))
            tpctl list --json | cmp whole.json -
            dump_store | cmp whole.dump -
        done
    done
    ((kills >= 10)) || fail "only $kills kills"
}

test_readers_that_come_together_all_succeed() {
    local reader readers
    for _ in 1 2 3 4 5; do
        copy_store
        readers=()
        for reader in 1 2 3 4 5 6 7 8; do
            tpctl list --json >"list.$reader" &
            readers+=($!)
        done
        for reader in "${readers[@]}"; do wait "$reader"; done
        expect_same_fields "$FIXTURE/list.json" list.1
        for reader in list.*; do cmp list.1 "$reader"; done
    done
}

run_tests "$@"
