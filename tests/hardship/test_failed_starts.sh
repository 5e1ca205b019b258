#!/usr/bin/env bash
# Workers that cannot be forked, or do not get through loading their modules.
# shellcheck source=tests/hardship/lib.sh
source "$(dirname "$0")/lib.sh"

if ((EUID == 0)); then
    can_be_nobody || skip "root can always fork, and cannot run this build as another user"
    exec "${AS_NOBODY[@]}" env -u TMPDIR bash "$0" "$@"
fi

# The module loads at the start, and from then on has that trouble.
start_with_trouble() {
    tpctl start -j 2 "${WITH_MODULES[@]}"
    echo "$1" >"$TPOOL_HOME/trouble"
}

forbid_forks() {
    tpctl start -j 2 "${WITH_MODULES[@]}"
    prlimit --pid "$(status_of .pid)" --nproc=1:
}

has_failed_times() { (($(log_count 'will be tried again') >= $1)); }

expect_back_off_showing() {
    local began=${EPOCHREALTIME//[!0-9]/}
    id=$(tpctl submit sh -c 'echo 1 >>ledger')
    # The delays double from 10 ms, so six of them come to 630.
    await has_failed_times 7
    (((${EPOCHREALTIME//[!0-9]/} - began) / 1000 >= 600)) || fail "the tries do not back off"
    tpctl status >text
    expect_in text "$1"
    status_is ".start_error | contains(\"$1\")"
    job_is "$id" queued
}

expect_recovery() {
    tpctl wait --timeout 30 "$id"
    await status_is '.start_error == null and .crashed == 0'
    expect_each_ran_once 1
}

expect_stop_to_end_and_keep_the_job() {
    id=$(tpctl submit sh -c 'echo 1 >>ledger')
    tpctl call echo </dev/null 2>call.err &
    await status_is '.slots_used == 2 and .workers == 2'
    tpctl stop --timeout 100
    expect_exit_of $! 1
    expect_in call.err lost
    rm -f "$TPOOL_HOME/trouble"
    tpctl start
    expect_recovery
}

recover_from() {
    start_with_trouble "$1"
    expect_back_off_showing "$2"
    rm "$TPOOL_HOME/trouble"
    expect_recovery
}

test_an_init_that_fails_is_tried_again() { recover_from fail 'failed with code 42'; }
test_an_init_that_crashes_is_tried_again() { recover_from crash SIGABRT; }
test_an_init_that_exits_is_tried_again() { recover_from exit 'exited with code 0'; }

test_a_fork_that_fails_is_tried_again() {
    forbid_forks
    expect_back_off_showing 'cannot fork'
    prlimit --pid "$(status_of .pid)" --nproc="$(ulimit -u):"
    expect_recovery
}

test_stop_ends_though_inits_crash() {
    start_with_trouble crash
    expect_stop_to_end_and_keep_the_job
}

test_stop_ends_though_forks_fail() {
    forbid_forks
    expect_stop_to_end_and_keep_the_job
}

test_stop_now_ends_though_an_init_hangs() {
    start_with_trouble hang
    id=$(tpctl submit true)
    await status_is '.worker_list | length == 1'
    worker=$(status_of '.worker_list[0].pid')
    expect_eq "$(tpctl stop --now --timeout 30)" "$id"
    is_gone "$worker"
}

# It takes the minute that loading may take, so the second pool waits alongside the first.
test_an_init_that_hangs_is_killed_and_shown_and_stop_ends() {
    (
        mkdir stopping
        cd stopping
        export TPOOL_HOME=$PWD/home
        start_with_trouble hang
        expect_stop_to_end_and_keep_the_job
    ) &
    start_with_trouble hang
    id=$(tpctl submit true)
    expect_exit 124 tpctl wait --timeout 59 "$id"
    await has_failed_times 1
    status_is '.start_error | contains("60 s")'
    wait $!
}

run_tests "$@"
