#!/usr/bin/env bash
# --memory: whatever goes over the limit fails alone.
# shellcheck source=tests/hardship/lib.sh
source "$(dirname "$0")/lib.sh"

! grep -q __asan_init "$BUILD/bin/tpctl" || skip "AddressSanitizer's shadow memory is over any such limit"

# It allocates one block of the size that follows.
ALLOCATE=(dd if=/dev/zero of=/dev/null count=1)

test_a_task_or_job_over_the_limit_fails_alone() {
    tpctl start -j 2 --memory 64M "${WITH_MODULES[@]}"
    neighbour=$(tpctl submit "${GATE[@]}" open)
    expect_exit 1 tpctl call hog <<<100
    expect_in err 'code 12'
    tpctl call hog <<<30

    greedy=$(tpctl submit "${ALLOCATE[@]}" bs=100M)
    expect_exit 1 tpctl wait "$greedy"
    job_is "$greedy" failed
    expect_exit 1 tpctl run "${ALLOCATE[@]}" bs=100M
    touch open
    tpctl wait "$neighbour" "$(tpctl submit "${ALLOCATE[@]}" bs=30M)"
    expect_eq "$(status_of '[.crashed, .replaced]')" '[0,0]'
}

test_payloads_do_not_count_against_the_limit() {
    tpctl start --memory 16M "${WITH_MODULES[@]}"
    expect_eq "$(head -c 20M /dev/zero | tpctl call echo | wc -c)" $((20 << 20))
}

test_a_new_limit_applies_to_the_workers_that_are_there() {
    tpctl start -j 1 "${WITH_MODULES[@]}"
    tpctl call hog <<<100
    tpctl set --memory 64M
    expect_exit 1 tpctl call hog <<<100
    tpctl set --memory 256M
    tpctl call hog <<<100
    expect_eq "$(status_of .replaced)" 0
}

test_a_limit_that_no_worker_can_start_under_is_explained() {
    expect_exit 1 tpctl start --memory 4K "${WITH_MODULES[@]}"
    expect_in err memory
    [[ $(<err) != *'last pool'* ]]
    tpctl start -j 1 "${WITH_MODULES[@]}"
    tpctl set --memory 4K
    id=$(tpctl submit true)
    await status_is '.start_error // "" | contains("memory")'
    tpctl set --memory 64M
    tpctl wait --timeout 30 "$id"
}

run_tests "$@"
