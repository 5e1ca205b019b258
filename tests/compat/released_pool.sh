#!/usr/bin/env bash
# Today's tpctl, against a pool that the first release started. That release is built from git history, once for
# each build tree.
# shellcheck source=tests/compat/lib.sh
source "$(dirname "$0")/lib.sh"

COMMIT=8399edd74d506888119810df353bd27083e6e68f
RELEASE=$BUILD/tests/compat/release

build_release() {
    mkdir -p "$RELEASE/source" &&
        git -C "$SOURCE" archive "$COMMIT" | tar -x -C "$RELEASE/source" &&
        cmake -S "$RELEASE/source" -B "$RELEASE/build" -DCMAKE_BUILD_TYPE=None -DBUILD_TESTING=OFF &&
        cmake --build "$RELEASE/build" --parallel "$(nproc)" --target tpctl tpool-jobs &&
        touch "$RELEASE/built"
}

states() { tpctl list --json | jq -r '.[].state' | xargs; }
released_tpctl() { "$RELEASE/build/bin/tpctl" "$@"; }
released_status_is() { [[ $(released_tpctl status --json | jq "$1") == true ]]; }

# Job 1 has failed, 2 runs until the file `gate` exists, 3 and 4 are queued, and 5 waits for 4. Sets `supervisor`.
start_released_pool() {
    released_tpctl start -j 1 --queue 7 --policy block --keep-alive 90s --grace 3s --max-tasks 50 \
        --module "$MODULES/released_module.so"
    {
        released_tpctl submit false
        released_tpctl submit "${GATE[@]}" gate
        released_tpctl submit echo three
        released_tpctl submit echo four
        released_tpctl submit --after 4 echo five
    } >ids
    await test -s gate.started
    # Job 1 gives up its slot once its outcome is on record. After that the status stays as it is.
    await released_status_is '.slots_used == 3'
    supervisor=$(released_tpctl status --json | jq .pid)
}

expect_advice() {
    expect_in err 'stop --keep'
    expect_in err start
}

# expect_refusal CODE COMMAND...: with a time limit, since a command that is let in would wait behind job 2.
expect_refusal() {
    expect_exit "$1" timeout "$PATIENCE_S" "${@:2}"
    expect_advice
}

expect_upgrade_to_finish_the_jobs() {
    tpctl stop --keep
    is_gone "$supervisor"
    touch gate
    tpctl start
    tpctl wait --timeout "$PATIENCE_S" 2 3 4 5
    expect_eq "$(states)" 'failed ok ok ok ok'
}

test_the_fixture_is_the_released_header() {
    cmp "$RELEASE/source/include/tpool.h" "$SOURCE/tests/fixtures/header-1/tpool.h"
}

test_status_says_what_the_release_says() {
    start_released_pool
    released_tpctl status --json >released.json
    tpctl status --json >todays.json
    expect_same_fields released.json todays.json

    tpctl status >text
    expect_in text RUNNING
    expect_in text 'job 2'

    released_tpctl status --prometheus | grep '^tpool_' >released.metrics
    tpctl status --prometheus >todays.metrics
    expect_exit 1 grep -vxFf todays.metrics released.metrics
}

test_pools_lists_it_beside_one_of_todays() {
    start_released_pool
    released_tpctl pools --json >released.json
    tpctl pools --json >todays.json
    expect_same_fields released.json todays.json
    tpctl -p newer start
    tpctl pools >text
    expect_eq "$(awk '/RUNNING/ { print $1 }' text | xargs)" 'default newer'
}

test_stop_waits_for_the_queue() {
    start_released_pool
    tpctl stop &
    await status_is '.state == "SHUTDOWN"'
    touch gate
    wait $!
    is_gone "$supervisor"
    expect_eq "$(states)" 'failed ok ok ok waiting'
}

test_stop_no_wait_leaves_it_stopping() {
    start_released_pool
    tpctl stop --no-wait
    expect_eq "$(status_of .state)" SHUTDOWN
    touch gate
    await is_gone "$supervisor"
    expect_eq "$(states)" 'failed ok ok ok waiting'
}

test_stop_timeout_ends_only_the_waiting() {
    start_released_pool
    expect_exit 124 tpctl stop --timeout 50ms
    expect_eq "$(status_of '[.state, .active, .queued]')" '["SHUTDOWN",1,2]'
    touch gate
    tpctl stop --timeout "$PATIENCE_S"
    is_gone "$supervisor"
}

test_stop_now_lists_the_queued_jobs() {
    start_released_pool
    expect_exit 0 tpctl stop --now
    expect_eq "$(xargs <out)" '3 4'
    is_gone "$supervisor"
    expect_eq "$(states)" 'failed cancelled cancelled cancelled cancelled'
}

test_start_resumes_what_stop_keep_left() {
    start_released_pool
    released_tpctl status --json |
        jq '{core, max, queue, policy, keep_alive_ms, grace_ms, max_tasks, modules}' >released.json
    expect_upgrade_to_finish_the_jobs
    expect_eq "$(job_of 2 .attempts) $(tpctl logs 5) $(tpctl call echo <<<hello)" '2 five hello'
    tpctl status --json >todays.json
    expect_same_fields released.json todays.json
}

test_what_needs_the_shared_memory_refuses() {
    start_released_pool
    expect_refusal 1 "$BUILD/tests/compat/released_client" open
    expect_in err 'Protocol error'
    expect_refusal 125 tpctl run touch ran
    expect_refusal 1 tpctl call echo
    expect_refusal 1 tpctl map touch <<<ran
    expect_upgrade_to_finish_the_jobs
    test ! -e ran
}

test_what_needs_the_keeper_refuses() {
    start_released_pool
    released_tpctl list --json >before.json
    expect_refusal 1 tpctl submit true
    expect_refusal 1 tpctl cancel 3
    expect_refusal 1 tpctl retry 1
    expect_refusal 1 tpctl clean
    expect_refusal 1 tpctl wait 2
    released_tpctl list --json | diff before.json -
    expect_upgrade_to_finish_the_jobs
}

test_readers_refuse_and_leave_the_store_alone() {
    start_released_pool
    local command files=("$TPOOL_HOME"/default/jobs.db{,-wal})
    cksum "${files[@]}" >before
    for command in list 'show 1' 'logs 1' 'wait 1'; do
        # shellcheck disable=SC2086 # a command and its arguments
        expect_refusal 1 tpctl $command
    done
    cksum "${files[@]}" | diff before -
    expect_upgrade_to_finish_the_jobs
}

# Above all, no reader may migrate the store while the release's keeper has it open.
test_the_rest_works_or_refuses_and_leaves_the_pool_whole() {
    start_released_pool
    local command
    for command in list 'show 1' 'logs 1' start 'set --grace 2s' prestart pause resume reload; do
        # shellcheck disable=SC2086 # a command and its arguments
        tpctl $command >out 2>err || expect_advice
    done
    touch gate
    released_tpctl wait --timeout "$PATIENCE_S" 2 3 4 5
    expect_eq "$(released_tpctl submit true)" 6
}

if ! cause=$(git -C "$SOURCE" cat-file -e "$COMMIT^{commit}" 2>&1); then
    echo "skipped: the release is built from git history, and commit $COMMIT is not here ($cause)"
    exit 77
fi
[[ -e $RELEASE/built ]] || log=$(build_release 2>&1) || fail "cannot build the release: $log"
run_tests "$@"
