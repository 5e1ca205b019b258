#!/usr/bin/env bash
# A request whose answer is lost is sent again, perhaps much later, and is carried out once.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"
# shellcheck source=tests/support/tracing.sh
source "$SOURCE/tests/support/tracing.sh"

FAILING=(sh -c 'echo ran >>ledger; exit 1')

has_stopped() { [[ -e client.calls ]] && (($(awk '/stopped by SIGSTOP/' client.calls | wc -l) >= $1)); }

# lose_answer N COMMAND...: runs tpctl in the background, until it has sent its Nth request. When it goes on, it
# finds a hang-up in place of the answer. `retry` pings first, so its own request is the second.
lose_answer() {
    # shellcheck disable=SC2016
    strace -o client.calls -e trace=recvfrom,sendto -e "inject=sendto:signal=STOP:when=1..$1" \
        -e "inject=recvfrom:retval=0:when=$1" \
        sh -c 'echo $$ >client.pid; exec tpctl "$@"' sh "${@:2}" >client.out 2>client.err || return &
    client=$!
    local request
    for ((request = 1; request <= $1; request++)); do
        ((request == 1)) || kill -CONT "$(cat client.pid)"
        await has_stopped "$request"
        # Once a later request has its answer, so has that one, and a single recvfrom will take it.
        tpctl cancel --label none 2>/dev/null
    done
}

# repeat CODE: lets it go on, to exit with that code. The keeper is new, so only the store knows the request.
repeat() {
    local code=0
    kill -KILL "$(pgrep --parent "$(status_of .pid)" --exact tpool-keeper)"
    kill -CONT "$(cat client.pid)"
    wait "$client" || code=$?
    expect_eq "exit $code" "exit $1"
}

has_ended_after() { [[ $(job_of "$1" '[.ended != null, .attempts]') == "[true,$2]" ]]; }

start_with_a_failed_job() {
    tpctl start -j 1
    expect_exit 1 tpctl wait "$(tpctl submit "$@" "${FAILING[@]}")"
}

test_retry_runs_the_job_once() {
    start_with_a_failed_job
    lose_answer 2 retry 1
    await has_ended_after 1 2
    repeat 0
    expect_exit 1 tpctl wait 1
    expect_eq "$(cat client.out) $(wc -l <ledger)" '1 2'
}

test_retry_gives_the_same_refusal() {
    start_with_a_failed_job --unique key
    tpctl submit --unique key "${GATE[@]}" gate >/dev/null
    lose_answer 2 retry 1
    touch gate
    tpctl wait 2
    repeat 1
    expect_in client.err 'job 2 holds'
    has_ended_after 1 1
}

test_cancel_spares_a_later_retry() {
    tpctl start -j 1 --paused
    tpctl submit true >/dev/null
    lose_answer 1 cancel 1
    await job_is 1 cancelled
    tpctl retry 1 >/dev/null
    kill -CONT "$(cat client.pid)"
    # shellcheck disable=SC2317 # await calls it
    has_asked_again() { (($(grep -c '^sendto' client.calls) >= 3)) || is_gone "$client"; }
    await has_asked_again
    tpctl resume
    tpctl wait 1
}

test_wait_leaves_a_later_failure_unreported() {
    start_with_a_failed_job
    lose_answer 1 wait
    tpctl wait
    tpctl retry 1 >/dev/null
    await has_ended_after 1 2
    repeat 1
    expect_exit 1 tpctl wait
}

test_submit_is_not_queued_again_after_its_job_was_cleaned() {
    tpctl start -j 1
    lose_answer 1 submit --unique key "${FAILING[@]}"
    await test -s ledger
    expect_exit 1 tpctl wait 1
    tpctl clean 2>/dev/null
    repeat 0
    expect_eq "$(cat client.out) $(tpctl list --json | jq length)" '1 0'
}

test_submit_still_says_that_its_job_was_discarded() {
    tpctl start -j 1 --queue 0 --policy discard --paused
    lose_answer 1 submit true
    await job_is 1 discarded
    repeat 0
    expect_in client.err discarded
}

run_tests "$@"
