#!/usr/bin/env bash
# Each process that a `run` or a caller-runs job depends on is killed. The tree is gone before the place passes on.
# shellcheck source=tests/hardship/lib.sh disable=SC2016
source "$(dirname "$0")/lib.sh"

# The command, a child and an orphan in another session. All ignore SIGTERM, and write their pids to `tree`.
TREE=(sh -c 'trap "" TERM; (setsid sleep 100 & echo $! >>tree); sleep 100 & echo $! >>tree; echo $$ >>tree; wait')

# start_tree ARGUMENT...: of tpctl, which gets a process group of its own. Sets $caller and $guardian.
start_tree() {
    setsid tpctl "$@" "${TREE[@]}" >printed 2>said &
    caller=$!
    await has_lines tree 3
    guardian=$(pgrep --parent "$caller")
}

# The job in $next gets the place afterwards, and fails if any of the tree is alive then.
start_run() {
    tpctl start -j 1 --grace "${grace:-200ms}"
    start_tree run "$@"
    next=$(tpctl submit sh -c 'for pid in $(cat tree); do ! grep -s "^State:.[^Z]" /proc/$pid/status || exit; done')
}

start_caller_runs() {
    tpctl start -j 1 --grace 200ms --queue 1 --policy caller-runs --paused
    tpctl submit true >id
    start_tree submit
}

tree_is_gone() {
    local pids
    mapfile -t pids <tree
    all_are_gone "${pids[@]}"
}

expect_clean_handover() {
    tpctl wait --timeout "${PATIENCE_S}s" "$next"
    await is_gone "$guardian"
    await status_is '.slots_used == 0'
}

kill_run() {
    kill -KILL "$caller"
    expect_clean_handover
}

kill_group() {
    kill -KILL -- "-$caller"
    expect_clean_handover
}

kill_guardian() {
    kill -KILL "$guardian"
    expect_exit_of "$caller" 125
    tree_is_gone
    expect_in said "guardian (pid $guardian)"
    expect_clean_handover
}

kill_worker() {
    kill -KILL "$(status_of '.worker_list[0].pid')"
    expect_exit_of "$caller" 137
    tree_is_gone
    expect_in said 'worker that held its place died'
    expect_clean_handover
}

kill_supervisor() {
    kill -KILL "$(status_of .pid)"
    expect_exit_of "$caller" 125
    tree_is_gone
    expect_in said lost
}

stop_now() {
    tpctl stop --now
    tree_is_gone
    expect_exit_of "$caller" 125
    expect_in said cancelled
}

# Without its guardian, run has only the grace time in which to end the tree.
test_kill_guardian() { grace=1m start_run; kill_guardian; }
test_kill_guardian_around_a_nested_run() { grace=1m start_run tpctl run --timeout 1h; kill_guardian; }

for blow in kill_run kill_group kill_worker kill_supervisor stop_now; do
    eval "test_$blow() { start_run; $blow; }"
    eval "test_${blow}_around_a_nested_run() { start_run tpctl run --timeout 1h; $blow; }"
done

test_a_time_limit_ends_the_whole_tree() {
    start_run --timeout 2s
    expect_exit_of "$caller" 124
    tree_is_gone
    expect_clean_handover
}

test_a_killed_worker_keeps_its_place_while_the_guardian_is_stopped() {
    start_run
    kill -STOP "$guardian"
    kill -KILL "$(status_of '.worker_list[0].pid')"
    expect_exit 124 tpctl wait --timeout 500ms "$next"
    kill -CONT "$guardian"
    expect_exit_of "$caller" 137
    expect_clean_handover
}

test_a_killed_guardian_keeps_its_place_while_run_is_stopped() {
    grace=1m start_run
    kill -STOP "$caller"
    kill -KILL "$guardian"
    expect_exit 124 tpctl wait --timeout 500ms "$next"
    kill -CONT "$caller"
    expect_exit_of "$caller" 125
    expect_clean_handover
}

test_a_run_that_is_killed_while_it_waits_never_starts() {
    tpctl start --paused
    tpctl run touch ran &
    await status_is '.queued == 1'
    guardian=$(pgrep --parent $!)
    kill -KILL $!
    await is_gone "$guardian"
    await status_is '.slots_used == 0'
    tpctl resume
    tpctl run true
    [[ ! -e ran ]]
}

expect_caller_runs_job() {
    await tree_is_gone
    await job_is 2 "$1"
    await is_gone "$guardian"
}

test_kill_the_submitter_of_a_caller_runs_job() {
    start_caller_runs
    kill -KILL "$caller"
    expect_caller_runs_job lost
}

test_kill_the_group_of_a_caller_runs_job() {
    start_caller_runs
    kill -KILL -- "-$caller"
    expect_caller_runs_job lost
}

test_kill_the_guardian_of_a_caller_runs_job() {
    start_caller_runs
    kill -KILL "$guardian"
    expect_caller_runs_job lost
}

test_sigterm_to_its_submitter_cancels_a_caller_runs_job() {
    start_caller_runs
    kill -TERM "$caller"
    expect_caller_runs_job cancelled
}

run_tests "$@"
