#!/usr/bin/env bash
# A small or full /dev/shm, and a full disk. Each is a tmpfs that only this script sees.
# shellcheck source=tests/hardship/lib.sh
source "$(dirname "$0")/lib.sh"

if [[ ${1-} != --unshared ]]; then
    unshare=(unshare --mount --propagation private)
    ((EUID == 0)) || unshare+=(--map-root-user)
    "${unshare[@]}" mount -t tmpfs tmpfs /dev/shm 2>/dev/null || skip "this user may not make a mount namespace"
    exec "${unshare[@]}" bash "$0" --unshared "$@"
fi
shift

mount_small() { mount -t tmpfs -o "size=$1" tmpfs "$2"; }
fill() { [[ $(LC_ALL=C cat /dev/zero 2>&1 >>"$1/filler" || true) == *'No space left'* ]]; }

use_small_disk() {
    mount_small 64M /dev/shm
    mkdir "$TPOOL_HOME"
    mount_small 4M "$TPOOL_HOME"
}

# Or its directory could not be removed.
leave_small_disk() {
    tpctl stop
    umount --lazy "$TPOOL_HOME"
}

test_a_default_pool_works_in_64_mb_and_says_what_does_not_fit() {
    mount_small 64M /dev/shm
    tpctl start "${WITH_MODULES[@]}"
    tpctl wait "$(tpctl submit true)"
    head -c 20M /dev/urandom >large
    tpctl call echo <large >reply
    cmp reply large
    expect_exit 1 tpctl call echo < <(head -c 70M /dev/zero)
    expect_in err /dev/shm
    expect_exit 1 tpctl call bulk <<<70
    expect_in err /dev/shm
    # What earlier tasks used is there for one of another size.
    expect_eq "$(tpctl call bulk <<<50 | wc -c)" $((50 << 20))
    await status_is '.crashed == 0 and .slots_used == 0'
}

test_start_on_a_full_dev_shm_says_so_and_works_later() {
    mount_small 64M /dev/shm
    fill /dev/shm
    expect_exit 1 tpctl start
    expect_in err '/dev/shm: No space'
    rm /dev/shm/filler
    tpctl start
}

# Submits jobs that write their number to `ledger`, until one is refused; `accepted` counts them.
submit_until_refused() {
    accepted=0
    while tpctl submit sh -c "echo $((accepted + 1)) >>ledger" >out 2>err; do
        ((++accepted < 2000)) || fail "nothing is refused"
    done
    expect_eq "$(cat out)" ""
}

test_dev_shm_that_fills_up_refuses_new_work_and_loses_none() {
    mount_small 64M /dev/shm
    tpctl start -j 2 "${WITH_MODULES[@]}"
    tpctl wait "$(tpctl submit true)"
    tpctl pause
    fill /dev/shm
    submit_until_refused
    expect_in err /dev/shm
    ((accepted > 0))
    tpctl resume
    tpctl wait
    expect_each_ran_once "$accepted"
    expect_eq "$(tpctl call echo <<<short)" short
    expect_exit 1 tpctl call bulk <<<1
    expect_exit 1 tpctl wait "$(tpctl submit ./no-such-program)"
    expect_exit 1 tpctl call segv </dev/null
    kill -KILL "$(keeper_pid)"
    tpctl wait "$(tpctl submit true)"
    expect_eq "$(log_count SIGBUS)" 0
    tpctl stop
}

test_a_full_disk_refuses_new_jobs_and_loses_none() {
    use_small_disk
    tpctl start -j 2 --paused "${WITH_MODULES[@]}"
    tpctl submit true >/dev/null
    for number in $(seq 40); do
        tpctl submit sh -c "echo $number >>early" >/dev/null
    done
    # Or the room that the store's log has taken would do for thousands more.
    tpctl stop --keep
    tpctl start -j 2 --paused "${WITH_MODULES[@]}"
    fill "$TPOOL_HOME"
    submit_until_refused
    grep -qiE 'full|no space' err || fail "no cause in: $(cat err)"
    tpctl resume
    tpctl wait --timeout 30
    expect_eq "$(sort -n early)" "$(seq 40)"
    touch ledger
    expect_each_ran_once "$accepted"
    expect_eq "$(tpctl list --json | jq length)" $((41 + accepted))
    expect_eq "$(tpctl call echo <<<tasks)" tasks
    rm "$TPOOL_HOME/filler"
    tpctl wait "$(tpctl submit true)"
    leave_small_disk
}

test_a_job_that_fills_the_disk_fails_with_the_reason_and_the_next_runs() {
    use_small_disk
    tpctl start -j 1 --paused
    greedy=$(tpctl submit head -c 10M /dev/zero)
    for number in $(seq 40); do
        tpctl submit sh -c "echo $number >>ledger" >/dev/null
    done
    tpctl resume
    expect_exit 1 tpctl wait --timeout 30
    expect_eq "$(job_of "$greedy" '[.state, .reason]')" \
        '["failed","its output could not be kept: No space left on device"]'
    expect_each_ran_once 40
    tpctl clean
    tpctl wait "$(tpctl submit echo room again)"
    leave_small_disk
}

# Their commits come to several times the reserve, and after a restart the store's log has no room of its own.
test_a_long_queue_runs_to_its_end_on_a_full_disk() {
    use_small_disk
    tpctl start -j 2 --paused
    for number in $(seq 150); do
        tpctl submit sh -c "echo $number >>ledger" >/dev/null
    done
    tpctl stop --keep
    tpctl start -j 2 --paused
    fill "$TPOOL_HOME"
    tpctl resume
    tpctl wait --timeout 30
    expect_each_ran_once 150
    leave_small_disk
}

test_outcomes_wait_in_memory_while_something_else_keeps_the_disk_full() {
    use_small_disk
    tpctl start -j 2 --paused
    for number in $(seq 40); do
        tpctl submit sh -c "echo $number >>ledger" >/dev/null
    done
    (until [[ -e enough ]]; do fill "$TPOOL_HOME"; done) &
    await test -s "$TPOOL_HOME/filler"
    tpctl resume
    kill -KILL "$(keeper_pid)"
    tpctl wait --timeout 1 2>/dev/null || true
    touch enough
    wait $!
    rm "$TPOOL_HOME/filler"
    tpctl wait --timeout 30
    expect_each_ran_once 40
    expect_eq "$(tpctl list --json | jq -c 'map(.state) | unique')" '["ok"]'
    leave_small_disk
}

test_start_on_a_full_disk_says_so_and_works_later() {
    use_small_disk
    fill "$TPOOL_HOME"
    expect_exit 1 tpctl start
    grep -qiE 'full|no space' err || fail "no cause in: $(cat err)"
    rm "$TPOOL_HOME/filler"
    tpctl start
    tpctl wait "$(tpctl submit true)"
    leave_small_disk
}

test_records_on_a_full_disk_can_be_read_and_cleaned() {
    use_small_disk
    tpctl start
    tpctl wait "$(tpctl submit echo kept)"
    tpctl stop
    fill "$TPOOL_HOME"
    job_is 1 ok
    expect_eq "$(tpctl logs 1)" kept
    tpctl start
    tpctl clean
    leave_small_disk
}

# Far more has to be written than the reserve holds.
test_stop_now_and_clean_work_on_a_full_disk() {
    use_small_disk
    mount -o remount,size=16M "$TPOOL_HOME"
    local long
    long=$(printf '%020000d' 0)
    tpctl start --paused
    for number in $(seq 150); do
        NUMBER=$number tpctl submit true "$long" >/dev/null
    done
    tpctl stop --keep
    tpctl start --paused
    tpctl clean
    fill "$TPOOL_HOME"
    tpctl stop --now | cmp - <(seq 150)
    expect_eq "$(tpctl list --json | jq -c 'map(.state) | unique')" '["cancelled"]'
    fill "$TPOOL_HOME"
    tpctl start
    fill "$TPOOL_HOME"
    tpctl clean
    expect_eq "$(tpctl list --json)" '[]'
    leave_small_disk
}

run_tests "$@"
