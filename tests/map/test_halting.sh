#!/usr/bin/env bash
# --halt, --halt-now, --retries and {%}.
# shellcheck disable=SC2016 source=tests/map/lib.sh
source "$(dirname "$0")/lib.sh"

# Notes each of its inputs in `ran`, and fails if a file bad-INPUT exists.
NOTE=(sh -c 'for i; do echo "$i" >>ran; done; for i; do [ ! -e "bad-$i" ] || exit 3; done' sh)

halt_and_resume() {
    seq 60 | tr '\n' '\0' >list
    touch bad-30 bad-40
    local map=(tpctl map -0 -k -j 1 --timeout 1m --results results --resume)
    expect_exit 1 "${map[@]}" --halt 2 "${NOTE[@]}" <list
    expect_in err 'since 2 were not ok'
    seq 40 | cmp - ran
    rm ran bad-*
    expect_exit 0 "${map[@]}" --halt 2 "${NOTE[@]}" <list
    { echo 30 && seq 40 60; } | cmp - ran
}
test_resume_after_a_halt_runs_exactly_what_is_left() { in_both_pools halt_and_resume; }

# The first input runs until it is let go, so with -k the failure of the second is not printed.
SLOW_THEN_BAD=(sh -c 'touch "ran-$1"; echo "$1"
    case $1 in 1) until [ -e go ]; do sleep 0.01; done ;; 2) until [ -e ran-1 ]; do sleep 0.01; done; exit 1 ;; esac' sh)

running_inputs() {
    seq 9 >list
    expect_exit 1 tpctl map -k -j 2 --halt-now 1 --results results "${SLOW_THEN_BAD[@]}" <list
    expect_eq "$(field .state) $(cat out) $(echo ran-*)" "cancelled failed 2 ran-1 ran-2"
    rm results err
    expect_exit 1 tpctl map -k -j 2 --halt 1 --results results "${SLOW_THEN_BAD[@]}" <list &
    await grep -qs 'no more' err
    touch go
    wait $!
    expect_eq "$(field .state) $(xargs <out) $(echo ran-*)" "ok failed 1 2 ran-1 ran-2"
}
test_running_inputs_finish_or_are_cancelled() { in_both_pools running_inputs; }

test_an_input_that_is_queued_in_a_busy_pool_does_not_start() {
    tpctl start -j 2
    tpctl submit "${GATE[@]}" other >/dev/null
    await test -s other.started
    seq 9 >list
    tpctl map --halt 1 --results results sh -c '"$@"; exit 1' sh "${GATE[@]}" <list 2>err &
    local pid=$! status=0
    await status_is '.queued == 1 and .active == 2'
    # With map stopped, only the worker can know that the second input must not start.
    kill -STOP $pid
    touch 1
    await status_is '.queued == 0 and .active == 1'
    kill -CONT $pid
    wait $pid || status=$?
    expect_eq "$status $(field .input) $(echo ?.started)" "1 1 1.started"
}

batches() {
    touch bad-4
    seq 12 >list
    local map=(tpctl map -j 1 -n 3 --results results --resume)
    expect_exit 1 "${map[@]}" --halt 3 "${NOTE[@]}" <list
    expect_in err '3 ok, 3 failed'
    expect_eq "$(field '"\(.id):\(.input):\(.batch):\(.code)"')" "1:1:1:0 2:2:1:0 3:3:1:0 4:4:4:3 5:5:4:3 6:6:4:3"
    rm ran bad-4
    expect_exit 0 "${map[@]}" "${NOTE[@]}" <list
    seq 4 12 | cmp - ran
}
test_the_inputs_of_a_batch_share_its_outcome() { in_both_pools batches; }

retries() {
    # Each input goes wrong twice, in its own way, after more output than a reply holds.
    printf '%s\n' 'exit 1' 'kill -KILL $$' 'kill -KILL $PPID' >list
    local flaky='echo "$1" >>ran; n=$(grep -cxF "$1" ran); [ $n = 3 ] || { seq 20000; echo no >&2; eval "$1"; }; echo "try $n"'
    expect_exit 0 tpctl map -k -j 1 --retries 5 --halt 1 --results results sh -c "$flaky" sh <list
    expect_eq "$(xargs <out) $(cat err)$(field .attempts)" "try 3 try 3 try 3 3 3 3"
    uniq ran | cmp - list
    rm results ran
    expect_exit 1 tpctl map --retries 1 --timeout 100ms --results results sleep <<<60
    expect_eq "$(field .state,.attempts)" "timeout 2"
}
test_only_the_last_attempt_counts() { in_both_pools retries; }

test_a_handler_is_retried_and_halted() {
    seq 9 >list
    expect_exit 1 tpctl map -j 1 --retries 2 --halt 2 --results results --module "$MODULES/handlers.so" \
        --handler segv <list
    expect_eq "$(field .id,.state,.attempts)" "1 crashed 3 2 crashed 3"
}

slots() {
    seq 40 >list
    expect_exit 0 tpctl map -j 3 sh -c 'mkdir "slot$1" && echo "$1" && rmdir "slot$1"' sh '{%}' <list
    expect_eq "$(sort -u out | xargs)" "1 2 3"
}
test_no_two_running_inputs_share_a_slot() { in_both_pools slots; }

run_tests "$@"
