#!/usr/bin/env bash
# That lib.sh fails a test whose command fails, however the assertion hides the status.
# shellcheck source=tests/support/lib.sh disable=SC2016
source "$(dirname "$0")/lib.sh"

# run_as_test BODY
run_as_test() {
    printf 'source %q\ntest_it() { %s; }\nrun_tests\n' "$SOURCE/tests/support/lib.sh" "$1" >inner.sh
    TMPDIR=$PWD TPOOL_BUILD=$BUILD bash inner.sh
}

test_a_hidden_failure_fails_the_test() {
    while read -r body; do
        expect_exit 0 run_as_test "${body/COMMAND/env true}"
        expect_exit 1 run_as_test "${body/COMMAND/env false}"
        expect_in err 'inner.sh:2: failed'
    done <<'END'
expect_eq "$(COMMAND)" ""
expect_eq "$(COMMAND 2>&1)" ""
expect_eq "$(COMMAND | wc -l)" 0
expect_eq "$(echo right; COMMAND) $(echo too)" "right too"
[[ -z $(COMMAND) ]]
[[ $(COMMAND) != wrong ]]
diff <(COMMAND) /dev/null
for pid in $(COMMAND); do is_gone "$pid"; done
mapfile -t pids < <(COMMAND)
END
}

test_an_assertion_in_a_subshell_fails_the_test() {
    expect_exit 1 run_as_test 'expect_eq "$(expect_eq a b)" ""'
    expect_in err "expected 'b' but got 'a'"
}

test_what_is_not_a_pid_is_not_gone() {
    for pid in '' null; do
        expect_exit 1 run_as_test "await is_gone '$pid'"
        expect_in err 'is not a pid'
    done
}

run_tests "$@"
