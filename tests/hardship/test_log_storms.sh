#!/usr/bin/env bash
# The pool's log and its workers' output each keep to two files of about 1 MiB.
# shellcheck source=tests/hardship/lib.sh
source "$(dirname "$0")/lib.sh"

expect_bounded() {
    local files=("$TPOOL_HOME/default/$1"*)
    expect_eq "${files[*]##*/}" "$1 $1.1"
    (($(cat "${files[@]}" | wc -c) < 2200 << 10)) || fail "too large: $(wc -c "${files[@]}")"
}

test_a_storm_of_crashes_keeps_the_log_bounded_and_the_latest_lines() {
    tpctl start -j 2 "${WITH_MODULES[@]}"
    # Filling it by crashes alone would take 7,000 of them each time round.
    for _ in 1 2 3; do
        truncate --size $(((1 << 20) - 4096)) "$TPOOL_HOME/default/log"
        seq 100 | expect_exit 123 xargs -P4 -I{} tpctl call abort
        expect_bounded log
    done
    expect_in "$TPOOL_HOME/default/log" 'SIGABRT in handler "abort"'
    expect_eq "$(status_of .crashed)" 300
}

test_the_log_is_there_after_the_line_that_fills_it() {
    tpctl start -j 1 "${WITH_MODULES[@]}"
    tpctl wait "$(tpctl submit true)"
    truncate --size $(((1 << 20) - 1)) "$TPOOL_HOME/default/log"
    tpctl pause
    expect_bounded log
}

test_a_storm_of_output_keeps_its_file_bounded_and_holds_up_nobody() {
    tpctl start -j 2 --grace 50ms "${WITH_MODULES[@]}"
    tpctl call chatter <<<20000 &
    tpctl call chatter <<<20000
    wait $!
    tpctl call chatter <<<1000000000 >/dev/null 2>&1 &
    # One that never stops must not keep the supervisor from its other work.
    await status_is '.active == 1'
    tpctl wait "$(tpctl submit true)"
    tpctl stop --now
    expect_bounded output
}

run_tests "$@"
