#!/usr/bin/env bash
# What the commands for jobs say where silence, or the obvious answer, would mislead.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"

on_terminal() { script -qec "$1" /dev/null; }

test_labels_add_up() {
    tpctl start -j 1
    tpctl submit --label a false >/dev/null
    tpctl submit --label b true >/dev/null
    tpctl submit --label c true >/dev/null
    expect_exit 1 tpctl wait --label a --label b
    expect_exit 2 tpctl wait --label typo --label b
    expect_in err '"typo"'
    expect_eq "$(tpctl list --json --label b --label a --label b --label none | jq -c 'map(.id)')" '[1,2]'
    expect_eq "$(tpctl list --json --label a --label b --state failed --state lost | jq -c 'map(.id)')" '[1]'
    tpctl wait 3
    tpctl pause
    tpctl retry 1 2 3 >/dev/null
    tpctl cancel --label a --label b
    expect_eq "$(tpctl list --json | jq -c 'map(.state)')" '["cancelled","cancelled","queued"]'
}

test_logs_points_to_stderr_on_a_terminal_only() {
    tpctl start
    tpctl submit sh -c 'echo oops >&2' >/dev/null
    tpctl submit sh -c 'echo oops >&2; echo fine' >/dev/null
    tpctl wait
    expect_exit 0 tpctl logs 1
    expect_eq "$(cat out err)" ''
    expect_exit 0 on_terminal 'tpctl logs 1 --follow'
    expect_in out --stderr
    expect_eq "$(on_terminal 'tpctl logs 1 --stderr; tpctl logs 2')" $'oops\r\nfine\r'
}

test_logs_says_why_a_command_could_not_start() {
    tpctl start
    expect_exit 1 tpctl wait "$(tpctl submit ./absent)"
    for option in --follow --stderr; do
        expect_exit 0 tpctl logs 1 $option
        expect_eq "$(cat out)" ''
        expect_in err 'cannot run "./absent"'
    done
}

test_submit_names_the_job_whose_id_it_cannot_write() {
    tpctl start --paused
    expect_exit 1 sh -c 'tpctl submit true >/dev/full'
    expect_in err 'job 1 is queued'
    expect_exit 1 sh -c 'tpctl submit true >&-'
    expect_in err 'job 2 is queued'
    mkfifo pipe
    expect_exit 1 sh -c 'exec 3<>pipe >pipe 3<&-; tpctl submit true'
    expect_in err 'job 3 is queued'
}

test_a_submitter_that_cannot_write_the_id_still_runs_its_job() {
    tpctl start -j 1 --queue 0 --policy caller-runs --paused
    expect_exit 1 sh -c 'tpctl submit true >/dev/full'
    expect_in err 'job 1 '
    job_is 1 ok
}

make_store() {
    store=$TPOOL_HOME/default/jobs.db
    tpctl start
    tpctl wait "$(tpctl submit true)"
    tpctl stop
}

# refuses_store TEXT: without calling it damaged.
refuses_store() {
    for command in list start; do
        expect_exit 1 "${as[@]}" tpctl $command
        expect_in err "$store"
        expect_in err "$1"
        [[ $(<err) != *damaged* ]] || fail "$(<err)"
    done
}
as=()

test_a_read_only_store_is_named_with_a_way_on() {
    make_store
    chmod a-w "$store"
    rm -f "$store"-*
    # Root can write to anything, unless it gives that up.
    ((EUID != 0)) || as=(setpriv --bounding-set -dac_override)
    expect_exit 1 "${as[@]}" tpctl start
    expect_in err "$store cannot be used: jobs.db has to be readable and writable (Permission denied)"
    chmod u+w "$store"*
    rm -f "$store"-*
    chmod a-w "$TPOOL_HOME/default"
    expect_exit 1 "${as[@]}" tpctl list
    chmod u+w "$TPOOL_HOME/default"
    expect_in err 'its directory has to be'
    job_is 1 ok
}

test_what_is_not_a_job_store_is_not_called_damaged_or_replaced() {
    make_store
    sqlite3 "$store" 'DROP TABLE jobs'
    refuses_store 'no such table'
    sqlite3 "$store" 'PRAGMA application_id = 7'
    refuses_store 'some other database'
    : >"$store"
    echo 'the last commits' >"$store-wal"
    refuses_store 'move jobs.db* away'
    expect_in "$store-wal" 'the last commits'
    ln -sf unmounted/jobs.db "$store"
    refuses_store 'cannot be reached'
    test -L "$store"
}

test_advice_names_the_pool_that_was_given() {
    expect_exit 3 tpctl -p other submit true
    expect_in err "tpctl -p other start"
    tpctl -p other start --paused --queue 0
    expect_exit 4 tpctl -p other submit true
    expect_in err "tpctl -p other set --policy block"
    TPOOL_NAME=other expect_exit 4 tpctl submit true
    expect_in err "tpctl set --policy block"
    tpctl -p other stop
}

run_tests "$@"
