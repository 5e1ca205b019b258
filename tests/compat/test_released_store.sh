#!/usr/bin/env bash
# The files that the first release wrote. tests/fixtures/README.md says what each job is.
# shellcheck source=tests/compat/lib.sh
source "$(dirname "$0")/lib.sh"

FIXTURE=$SOURCE/tests/fixtures/store-1

copy_store() {
    mkdir "$TPOOL_HOME"
    cp -r "$FIXTURE/default" "$TPOOL_HOME"
}

test_it_opens_whole_with_no_pool() {
    copy_store
    tpctl list --json >list.json
    expect_same_fields "$FIXTURE/list.json" list.json
    expect_eq "$(tpctl list --label café --json | jq -c 'map(.id)')" '[1]'
    expect_eq "$(tpctl logs 1) $(tpctl logs 2 --stderr --attempt 1) $(tpctl logs 13)" 'hello oops begun'
    expect_exit 3 tpctl status
}

test_start_brings_back_the_settings() {
    copy_store
    tpctl start
    tpctl status --json >status.json
    expect_same_fields "$FIXTURE/settings.json" status.json
}

test_start_runs_the_unfinished_jobs_as_they_were_submitted() {
    copy_store
    tpctl start
    expect_exit 1 tpctl wait --timeout "$PATIENCE_S" 7 12 13 14 15 16 17
    tpctl list --json >list.json
    expect_eq "$(jq -r '.[] | select(.id == 7 or .id > 11) | "\(.id):\(.state):\(.attempts)"' list.json | xargs)" \
        '7:ok:1 12:failed:4 13:lost:1 14:ok:1 15:timeout:1 16:ok:1 17:cancelled:0'
    expect_eq "$(tpctl logs 14)" $'other\xfe /tmp 0027 <> <\xff\n>'
    expect_eq "$(tpctl logs 7) $(tpctl logs 16)" 'again kept'
    jq -e 'INDEX(.id) | .["16"].started >= .["14"].ended' list.json >/dev/null

    local had_ended='map(select(.id != 7 and .id <= 11))'
    expect_same_fields <(jq "$had_ended" "$FIXTURE/list.json") <(jq "$had_ended" list.json)
}

test_keys_stay_taken_and_ids_are_not_reused() {
    copy_store
    tpctl start --paused --queue 10
    expect_eq "$(tpctl submit --unique key true)" 14
    expect_eq "$(tpctl submit --unique ended true)" 19
}

test_wait_names_only_the_failures_that_were_not_reported() {
    copy_store
    tpctl start
    expect_exit 1 tpctl wait --timeout "$PATIENCE_S"
    expect_eq "$(grep -oP '^tpctl: job \K\d+' err | sort -n | xargs)" '6 8 9 11 12 13 15 17'
}

test_retry_leaves_out_the_job_that_cancel_ended() {
    copy_store
    tpctl start --paused
    expect_eq "$(tpctl retry --bad | xargs)" '2 3 4 5 6 9 11 13 17'
}

test_map_resumes_its_results() {
    cp "$FIXTURE/map/results.jsonl" .
    tpctl map -k --results results.jsonl --resume echo <"$FIXTURE/map/inputs" >ran
    expect_eq "$(xargs <ran)" 'fail crash hang twice new'
    cmp --bytes "$(wc -c <"$FIXTURE/map/results.jsonl")" "$FIXTURE/map/results.jsonl" results.jsonl
    expect_eq "$(jq -r .state results.jsonl | xargs)" 'ok failed ok crashed timeout ok ok ok ok ok ok'
}

run_tests "$@"
