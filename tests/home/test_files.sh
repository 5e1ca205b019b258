#!/usr/bin/env bash
# The saved settings, the log, and a start with few descriptors.
# shellcheck source=tests/hardship/lib.sh disable=SC2016
source "$(dirname "$0")/../hardship/lib.sh"

expect_refused_and_kept() {
    cp "$TPOOL_HOME/default/settings" damaged
    expect_exit "${1-1}" tpctl start
    expect_in err "$TPOOL_HOME/default/settings"
    expect_in err --fresh
    cmp damaged "$TPOOL_HOME/default/settings"
}

test_damaged_settings_are_named_and_kept() {
    settings=$TPOOL_HOME/default/settings
    tpctl start --no-sync --module "$MODULES/handlers.so"
    tpctl stop --keep
    cp "$settings" whole
    for length in 0 11 $(grep -abzo '^--[a-z]' whole | tr '\0' '\n' | cut -d: -f1) $(($(wc -c <whole) - 1)); do
        head -c "$length" whole >"$settings"
        expect_refused_and_kept
    done
    for words in '--help\0' '--colour\0' 'word\0' '--core\0' '--module\0\0' '--paused=1\0' '\0\0\0'; do
        { cat whole && printf %b "$words"; } >"$settings"
        expect_refused_and_kept
    done
    { cat whole && printf '%s\0' --core many; } >"$settings"
    expect_refused_and_kept 2
    rm "$settings"
    mkdir "$settings"
    expect_exit 1 tpctl start
    expect_in err 'settings: Is a directory'
}

test_settings_that_cannot_be_saved_are_said_to_be() {
    mkdir -p "$TPOOL_HOME/default/settings.new"
    expect_exit 0 tpctl start -j 3
    expect_in err 'could not be saved'
    expect_exit 1 tpctl set -j 1
    expect_in err "could not be saved in $TPOOL_HOME/default/settings"
    status_is '.max == 1'
    rmdir "$TPOOL_HOME/default/settings.new"
    tpctl set -j 1
    tpctl stop --keep
    tpctl start 2>/dev/null
    status_is '.max == 1'
}

test_the_log_escapes_what_a_terminal_would_act_on() {
    escaped='é€😀\x0a\x1b\x7f\xc2\x9b\xe2\x80\xae\xe2\x80\xa8\xe2\x81\xa6\xff\x80\xc0\x9b\xed\xa0\x80\xf8\x90\x80\x80\xe2\x80.so'
    printf -v name %b "$escaped"
    cp "$MODULES/handlers.so" "$name"
    tpctl start --module "./$name"
    rm "$name"
    expect_exit 1 tpctl reload
    expect_in "$TPOOL_HOME/default/log" "$escaped"
}

test_a_log_that_is_a_link_leaves_its_targets_mode_alone() {
    mkdir -p "$TPOOL_HOME/default"
    install -m 244 /dev/null target
    ln -s "$PWD/target" "$TPOOL_HOME/default/log"
    tpctl start
    expect_eq "$(stat -c %a target)" 244
}

# start_under ULIMIT_OPTION LIMIT: it must give a pool that works, or a message and no process.
start_under() {
    local result=0
    timeout "$PATIENCE_S" bash -c 'ulimit "$0" "$1" && exec tpctl start -j 1 --no-sync' "$@" 2>err || result=$?
    if ((result == 0)); then
        tpctl wait --timeout "$PATIENCE_S" "$(tpctl submit echo hello)"
        tpctl run true
        tpctl stop
        return
    fi
    # 127 is the dynamic linker's.
    ((result == 1 || result == 127)) || fail "exit $result under ulimit $*"
    grep -qE 'open files|shared libraries' err || fail "under ulimit $*: $(<err)"
    expect_exit 3 tpctl status
}

test_a_start_short_of_descriptors_works_or_says_so() {
    # The sanitizers need descriptors of their own.
    least=$(grep -q __asan_init "$BUILD/bin/tpctl" && echo 16 || echo 3)
    for limit in $(seq "$least" 66); do
        start_under -n "$limit"
    done
    for limit in $(seq "$least" 16); do
        start_under -Sn "$limit"
    done
    prlimit --nofile=100 tpctl start
}

run_tests "$@"
