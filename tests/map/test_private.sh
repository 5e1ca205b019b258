#!/usr/bin/env bash
# What map's private pool does without: a home, a directory, and names for its files.
# shellcheck disable=SC2016 source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"

BOTH_STREAMS=(sh -c 'seq "$0" 30000; seq "$0" 20000 >&2')

holds_file() { [[ $(find "/proc/$1/fd" -lname "$PWD/tmp/*" 2>/dev/null || true) ]]; }

expect_long_outputs() {
    seq 20 | expect_exit 0 "$@" map -k -j 4 "${BOTH_STREAMS[@]}"
    for first in {1..20}; do seq "$first" 30000; done | cmp - out
    for first in {1..20}; do seq "$first" 20000; done | cmp - <(grep -v ^tpctl err)
}

test_long_outputs_need_no_writable_directory() {
    expect_long_outputs tpctl
    expect_long_outputs env TMPDIR="$PWD/missing" TPOOL_HOME=/dev/null/home tpctl
}

test_a_long_output_waits_in_a_file_with_no_name() {
    mkdir tmp
    TMPDIR=$PWD/tmp tpctl map -k -j 2 sh -c '[ $0 = 2 ] || sleep 1000; seq 100000' <<<$'1\n2' &
    await holds_file $!
    expect_eq "$(ls -A tmp)" ''
}

test_outputs_behind_a_slow_one_leave_descriptors_to_spare() {
    ulimit -n 128
    seq 200 | tpctl map -k -j 2 sh -c '[ $0 != 1 ] || timeout 1 sh -c "until [ -e 200 ]; do sleep 0.01; done"
                                       : >$0; head -c 70000 /dev/zero' >out
    expect_eq "$(wc -c <out)" $((200 * 70000))
}

test_commands_keep_the_callers_limit_and_get_no_descriptor_of_maps() {
    ulimit -S -n 200
    expect_eq "$(tpctl map sh -c 'ulimit -n; ls /proc/$$/fd' <<<x | xargs)" '200 0 1 2'
}

test_an_input_too_large_for_shared_memory_fails_alone() {
    if ! unshare -rm true; then
        echo "skipped: no mount namespace"
        return
    fi
    { echo before && head -c 40M /dev/zero | tr '\0' x && printf '\nafter\n'; } >list
    expect_exit 1 unshare -rm bash -ec 'mount -t tmpfs -o size=16M none /dev/shm
        tpctl map -k --module "$0" --handler echo <list | cmp - list
        tpctl start -j 1 --module "$0"
        trap "tpctl stop" EXIT
        tpctl map -k --handler echo <list' "$MODULES/handlers.so"
    expect_eq "$(xargs <out)" 'before after'
    expect_in err '2 ok, 1 failed; not ok: line 2'
    expect_in err /dev/shm
}

run_tests "$@"
