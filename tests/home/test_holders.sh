#!/usr/bin/env bash
# The pool's lock is held, and nobody answers.
# shellcheck source=tests/hardship/lib.sh disable=SC2016
source "$(dirname "$0")/../hardship/lib.sh"

# As a socket looks from another host: stopped, the supervisor cannot make it again.
cut_off() {
    supervisor=$(status_of .pid)
    kill -STOP "$supervisor"
    rm "$TPOOL_HOME"/default/*sock
}

# rename_holder LOCK HOST: in place, since another file would not be locked.
rename_holder() {
    local pid boot
    read -r pid boot _ <"$TPOOL_HOME/default/$1"
    echo "$pid $boot $2" >"$TPOOL_HOME/default/$1"
}

# expect_holder_named PID HOST COMMAND...: side by side, since each may wait a moment for a socket.
expect_holder_named() {
    local command checks=()
    for command in "${@:3}"; do
        (
            mkdir "$command" && cd "$command"
            # shellcheck disable=SC2086
            expect_exit 1 timeout "$PATIENCE_S" tpctl $command
            expect_in err "process $1 on $2"
        ) &
        checks+=($!)
    done
    wait "${checks[@]}"
}

test_a_local_holder_is_named() {
    tpctl start --paused
    tpctl submit true >/dev/null
    cut_off
    expect_holder_named "$supervisor" "host $(uname -n)" status 'status --json' stop start 'start --foreground' \
        'submit true' 'call echo' 'set -j 1' pools 'map true' wait 'cancel 1'
    job_is 1 queued
}

test_a_holder_on_another_host_is_named_and_keeps_readers_out() {
    tpctl start --paused
    tpctl submit true >/dev/null
    rename_holder lock far
    # It answers, so it is on this kernel after all.
    job_is 1 queued
    cut_off
    expect_holder_named "$supervisor" 'host far' status stop start 'submit true' list 'show 1' 'logs 1' wait
}

test_a_holder_of_the_store_alone_counts_too() {
    tpctl start
    supervisor=$(status_of .pid)
    keeper=$(keeper_pid)
    # A second directory has the same store and its lock, but no supervisor.
    rename_holder jobs.lock far
    mkdir "$TPOOL_HOME/shared"
    ln "$TPOOL_HOME"/default/jobs.{lock,db} "$TPOOL_HOME/shared"
    TPOOL_NAME=shared expect_holder_named "$keeper" 'host far' list start
}

test_a_dead_holders_record_counts_for_nothing() {
    tpctl start
    supervisor=$(status_of .pid)
    rename_holder lock far
    kill -KILL "$supervisor"
    await is_gone "$supervisor"
    expect_exit 3 tpctl status
    # The first release locks the file like this, and writes nothing.
    python3 -c 'import fcntl, signal, sys
lock = open(sys.argv[1], "a"); fcntl.lockf(lock, fcntl.LOCK_EX); open("held", "w"); signal.pause()' \
        "$TPOOL_HOME/default/lock" &
    await test -e held
    expect_holder_named $! 'this host' status
}

test_commands_wait_for_a_pool_that_is_starting() {
    export INIT_COMMAND="touch '$PWD/loading'; until [ -e '$PWD/loaded' ]; do sleep 0.01; done"
    tpctl start --module "$MODULES/gated_init.so" &
    commands=($!)
    await test -e loading
    for command in status start 'start --foreground' 'submit true'; do
        # shellcheck disable=SC2086
        tpctl $command &>/dev/null &
        commands+=($!)
    done
    # Longer than the wait for a holder that is not starting.
    expect_exit 124 tpctl stop --timeout 2.5s
    expect_in err 'still starting'
    touch loaded
    for pid in "${commands[@]}"; do
        expect_exit_of "$pid" 0
    done
    expect_eq "$(log_count 'pool started')" 1
}

test_a_modules_init_does_not_wait_for_its_own_pool() {
    INIT_COMMAND='tpctl status; [ $? = 3 ]' timeout "$PATIENCE_S" tpctl start --module "$MODULES/gated_init.so"
}

run_tests "$@"
