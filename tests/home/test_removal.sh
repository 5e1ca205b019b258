#!/usr/bin/env bash
# A running pool's socket, lock file or directory is removed.
# shellcheck source=tests/hardship/lib.sh
source "$(dirname "$0")/../hardship/lib.sh"

start_with_a_job() {
    tpctl start -j 1
    supervisor=$(status_of .pid)
    tpctl submit "${GATE[@]}" gate >/dev/null
    await test -s gate.started
}

test_commands_wait_for_the_socket_to_be_made_again() {
    start_with_a_job
    rm "$TPOOL_HOME/default/sock"
    expect_eq "$(status_of .pid)" "$supervisor"
    mv "$TPOOL_HOME/default/sock" "$TPOOL_HOME/default/elsewhere"
    tpctl start
    rm "$TPOOL_HOME/default/sock"
    tpctl stop --now
    is_gone "$supervisor"
    expect_eq "$(log_count 'made again')" 3
}

test_jobs_go_on_when_the_keepers_socket_is_removed() {
    start_with_a_job
    rm "$TPOOL_HOME/default/jobs.sock"
    tpctl submit true >/dev/null
    rm "$TPOOL_HOME"/default/*sock
    touch gate
    tpctl wait 1 2
    expect_eq "$(wc -l <gate.started)" 1
}

test_a_socket_that_cannot_be_made_at_first_is_made_later() {
    start_with_a_job
    kill -STOP "$supervisor"
    rm "$TPOOL_HOME/default/sock"
    mkdir "$TPOOL_HOME/default/sock"
    kill -CONT "$supervisor"
    await grep -q 'keeps trying' "$TPOOL_HOME/default/log"
    rmdir "$TPOOL_HOME/default/sock"
    await test -S "$TPOOL_HOME/default/sock"
    expect_eq "$(status_of .pid)" "$supervisor"
}

test_removing_the_directory_ends_the_pool_and_its_job() {
    start_with_a_job
    # Meanwhile the pool may remove files too, or make a socket again.
    await rm -rf "$TPOOL_HOME"
    await all_are_gone "$supervisor" "$(<gate.started)"
    [[ ! -e $TPOOL_HOME ]]
}

test_removing_the_lock_file_ends_the_pool_and_keeps_its_queue() {
    start_with_a_job
    tpctl submit true >/dev/null
    rm "$TPOOL_HOME/default/lock"
    await is_gone "$supervisor"
    expect_in "$TPOOL_HOME/default/log" 'lock file was removed'
    tpctl start 2>/dev/null
    tpctl wait 2
}

test_a_pool_that_lost_its_directory_spares_its_successors_sockets() {
    tpctl start
    supervisor=$(status_of .pid)
    keeper=$(keeper_pid)
    kill -STOP "$supervisor"
    kill -KILL "$keeper"
    rm "$TPOOL_HOME"/default/{lock,*sock}
    tpctl start 2>/dev/null || { kill -KILL "$supervisor" && false; }
    kill -CONT "$supervisor"
    await is_gone "$supervisor"
    tpctl wait "$(tpctl submit true)"
    expect_eq "$(log_count 'made again')" 0
}

run_tests "$@"
