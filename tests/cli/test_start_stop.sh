#!/usr/bin/env bash
# Starting and stopping a pool.
# shellcheck source=tests/support/lib.sh disable=SC2016
source "$(dirname "$0")/../support/lib.sh"

test_start_detaches_fully() {
    exec 7> >(cat >/dev/null && touch closed)
    expect_eq "$(tpctl start 2>&1)" ""
    exec 7>&-
    await test -e closed
    pid=$(status_of .pid)
    [[ $(ps -o sid= -p "$pid") -ne $(ps -o sid= -p $$) ]]
    expect_eq "$(readlink "/proc/$pid/cwd")" /
}

test_ten_starts_at_once_give_one_pool() {
    starts=()
    for _ in {1..10}; do
        tpctl start -j 2 &
        starts+=($!)
    done
    for pid in "${starts[@]}"; do
        wait "$pid"
    done
    expect_eq "$(grep -c 'pool started' "$TPOOL_HOME/default/log")" 1
    tpctl wait "$(tpctl submit true)"
}

test_start_on_a_running_pool_compares_what_is_given() {
    tpctl start --core 1 --max 3 --queue 4 --module "$MODULES/handlers.so"
    ln -s "$MODULES/handlers.so" link.so
    tpctl start
    tpctl start --max 3 --keep-alive 1m --module link.so
    expect_exit 1 tpctl start --core 2
    expect_in err "--core 1"
    expect_exit 1 tpctl start --module "$MODULES/no_init.so"
    expect_exit 1 tpctl start --paused
    expect_eq "$(status_of '[.core, .max]')" '[1,3]'
}

test_defaults() {
    tpctl start
    # A quota may allow fewer than nproc shows; tests/home/test_mounts.sh has the exact numbers.
    cpus=$(status_of .core)
    ((cpus >= 1 && cpus <= $(nproc)))
    expect_eq "$(status_of '[.core, .max, .queue, .keep_alive_ms, .core_timeout, .policy, .grace_ms, .workers]')" \
        "[$cpus,$cpus,131072,60000,false,\"abort\",5000,0]"
    tpctl -p small start --max 1
    expect_eq "$(TPOOL_NAME=small status_of '[.name, .core]')" '["small",1]'
    tpctl -p lazy start --core 0
    expect_eq "$(TPOOL_NAME=lazy status_of .max)" 1
}

test_start_warns_when_max_can_have_no_effect() {
    expect_exit 0 tpctl -p a start --core 1 --max 2
    expect_in err "--max has no effect"
    expect_exit 0 tpctl -p b start --core 1 --max 2 --queue 10
    expect_eq "$(cat err)" ""
}

test_stop_runs_the_queue_and_leaves_nothing() {
    tpctl start -j 1
    tpctl submit "${GATE[@]}" open
    tpctl submit touch last
    await test -s open.started
    supervisor=$(status_of .pid)
    mapfile -t family < <(pgrep -P "$supervisor")
    segment=$(grep -om1 '/dev/shm/[^ ]*' "/proc/$supervisor/maps")
    expect_exit 124 tpctl stop --timeout 50ms
    expect_eq "$(status_of .state)" SHUTDOWN
    expect_exit 4 tpctl submit true
    expect_exit 4 tpctl start
    # Or the pool could end by itself, and leave `stop` nothing to wait for.
    tpctl stop &
    await grep -qs '^Pid:' /proc/$!/fdinfo/{3..9}
    touch open
    wait $!
    expect_eq "$(tpctl list --json | jq -c '[.[].state]')" '["ok","ok"]'
    for pid in "$supervisor" "${family[@]}"; do
        is_gone "$pid"
    done
    [[ ! -e $segment && -z $(find "$TPOOL_HOME" -type s) ]]
    tpctl stop
}

test_with_no_pool() {
    for command in status 'submit true' 'call echo' wait list 'show 1' 'set -j 1' prestart pause resume reload \
        'cancel 1' 'retry 1' clean; do
        # shellcheck disable=SC2086
        expect_exit 3 tpctl $command
        expect_in err 'is not running'
    done
    expect_exit 3 tpctl status --json
    expect_eq "$(cat out)" '{"name": "default", "state": "TERMINATED"}'
    [[ ! -e $TPOOL_HOME ]]
}

test_a_very_long_home_works() {
    TPOOL_HOME=$PWD/$(printf '%0200d/' 1 2 3)
    tpctl start
    id=$(tpctl submit echo hello)
    tpctl wait "$id"
    expect_eq "$(tpctl logs "$id") $(tpctl run echo there)" "hello there"
    tpctl stop
}

test_everything_is_private_whatever_the_umask() {
    umask 000
    tpctl start
    tpctl wait "$(tpctl submit echo hello)"
    expect_eq "$(find "$TPOOL_HOME/default" -perm /077)" ""
}

test_foreground_ends_on_sigterm_and_keeps_the_queue() {
    tpctl start -j 1 --foreground &
    supervisor=$!
    await status_is ".pid == $supervisor"
    tpctl submit "${GATE[@]}" open
    tpctl submit true
    await test -s open.started
    kill -TERM "$supervisor"
    wait "$supervisor"
    is_gone "$(cat open.started)"
    expect_eq "$(tpctl list --json | jq -c '[.[].state]')" '["lost","queued"]'
}

test_a_job_can_stop_its_own_pool() {
    tpctl start
    supervisor=$(status_of .pid)
    tpctl submit tpctl stop
    await is_gone "$supervisor"
    job_is 1 ok
}

run_tests "$@"
