#!/usr/bin/env bash
# A client and a module that were compiled against the released header, on today's library and tpctl.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"

CLIENT=$BUILD/tests/compat/released_client

test_the_client_starts_and_uses_a_pool_of_its_own() {
    TERMINATED_FILE=$PWD/terminated "$CLIENT" start
    test -e terminated
}

test_the_client_uses_the_module_in_tpctls_pool() {
    TERMINATED_FILE=$PWD/terminated tpctl start -j 1 --queue 8 --module "$MODULES/released_module.so"
    "$CLIENT" use
    test -e terminated
}

test_they_call_every_released_function_of_the_shared_library() {
    grep -oP '^(int|void|bool|const char) \*?\Ktp_\w+(?=\()' "$SOURCE/tests/fixtures/header-1/tpool.h" |
        grep -vx tp_module_init | sort >declared
    nm --dynamic --undefined-only "$CLIENT" | grep -oP '\btp_\w+(?=@TPOOL_1$)' | sort >called
    diff declared called
}

run_tests "$@"
