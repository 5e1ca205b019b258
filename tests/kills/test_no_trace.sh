#!/usr/bin/env bash
# Fault points cost nothing in what is released.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"

# Prints the hook's name and each point's, as far as the files hold them.
traces_in() {
    { echo tp_fault_point; grep -rhoP 'TP_FAULT_POINT\("\K[^"]+' "$SOURCE/src" "$SOURCE/ctl"; } | sort -u >names
    strings --all "$@" >text
    { grep -oFf names text || (($? == 1)); } | sort -u
}

test_the_released_files_hold_no_trace_of_fault_points() {
    traces_in "$BUILD"/lib/libtpool.{so,a} "$BUILD"/bin/tpctl "$BUILD"/libexec/tpool/tpool-jobs >found
    expect_eq "$(<found)" ""
}

test_the_same_search_finds_every_point_in_the_tests_build() {
    traces_in "$BUILD"/tests/kills/faulty/{bin/tpctl,libexec/tpool/tpool-jobs} >found
    diff names found
}

run_tests "$@"
