#!/usr/bin/env bash
# The recipes of docs/debugging.md, for a module under tpctl and for a program's own pool.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"

FAULTS=$MODULES/faults.so
DEBUGGEE=$BUILD/tests/library/debuggee
GDB=(gdb -nx -batch -iex 'set debuginfod enabled off')
unset ASAN_OPTIONS

if grep -q 'TPOOL_SANITIZE:BOOL=ON' "$BUILD/CMakeCache.txt"; then
    echo "skipped: these tools do not mix with a sanitized build"
    exit 77
fi

build_with_asan() {
    cc -g -fsanitize=address -D_GNU_SOURCE -I"$SOURCE/include" "$@" -L"$BUILD/lib" -Wl,-rpath,"$BUILD/lib" -ltpool
}

worker_pid() { status_of '.worker_list[0].pid'; }

test_addr2line_finds_the_line_of_a_frame() {
    expect_exit 0 "$DEBUGGEE" "$FAULTS" segv
    addr2line -f -e "$FAULTS" "$(sed -n 's/^#0 .*+\(0x[0-9a-f]*\).*/\1/p' out)" >place
    expect_in place "faults.c:$(grep -n -m1 'nowhere = 1;' "$SOURCE/tests/library/faults.c" | cut -d: -f1)"
}

test_a_core_shows_the_faulting_frame() {
    if [[ $(</proc/sys/kernel/core_pattern) != core || $(ulimit -Hc) != unlimited ]]; then
        echo "skipped: cores do not go to the current directory here"
        return
    fi
    ulimit -Sc unlimited
    expect_exit 0 "$DEBUGGEE" "$FAULTS" segv preload
    # shellcheck disable=SC2016 # gdb's variable
    "${GDB[@]}" -ex bt -ex 'p $_siginfo._sifields._sigfault.si_addr' "$DEBUGGEE" core* >stack 2>&1
    grep -q '^#0 .* segv ()' stack || fail "$(<stack)"
    expect_in stack '(void *) 0x10'
    rm core*
    tpctl start --foreground --module "$FAULTS" &
    await tpctl call nothing </dev/null 2>/dev/null
    tpctl call bus </dev/null >out 2>err || true
    "${GDB[@]}" -ex bt "$BUILD/bin/tpctl" core* >stack 2>&1
    grep -q '^#0 .* bus ()' stack || fail "$(<stack)"
    tpctl stop
}

test_gdb_attaches_to_a_worker() {
    if ((EUID != 0)) && grep -qs '[1-9]' /proc/sys/kernel/yama/ptrace_scope; then
        echo "skipped: Yama lets only root attach"
        return
    fi
    tpctl start -j 1 --prestart --module "$FAULTS"
    tpctl call nothing </dev/null
    "${GDB[@]}" -p "$(worker_pid)" -ex 'handle SIG40 nostop noprint' -ex 'shell touch attached' -ex continue -ex bt >stack 2>&1 &
    await test -e attached
    tpctl call segv </dev/null >out 2>err || true
    wait $!
    grep -q '^#0 .* segv ()' stack || fail "$(<stack)"
}

test_asan_reports_from_a_programs_own_pool() {
    build_with_asan -shared -fPIC -o faults.so "$SOURCE/tests/library/faults.c"
    build_with_asan -o program "$SOURCE/tests/library/debuggee.c"
    for way in '' preload; do
        expect_exit 0 ./program ./faults.so use_after_free $way
        expect_in err 'AddressSanitizer: heap-use-after-free'
        expect_exit 0 ./program ./faults.so segv $way
        expect_in err 'AddressSanitizer: SEGV'
        expect_eq "$(<out)" 'signal 0, code 1'
    done
}

test_asan_reports_from_a_module_under_tpctl() {
    build_with_asan -shared -fPIC -o faults.so "$SOURCE/tests/library/faults.c"
    LD_PRELOAD=$(cc -print-file-name=libasan.so) tpctl start --module ./faults.so
    tpctl call use_after_free </dev/null >out 2>err || true
    await grep -qs 'AddressSanitizer: heap-use-after-free' "$TPOOL_HOME/default/output"
    tpctl call segv </dev/null >out 2>err || true
    await grep -qs 'AddressSanitizer: SEGV' "$TPOOL_HOME/default/output"
}

test_valgrind_follows_a_programs_own_pool() {
    if [[ ! -x $VALGRIND ]]; then
        echo "skipped: scripts/setup test-all installs valgrind"
        return
    fi
    expect_exit 0 "$VALGRIND" -q --trace-children=yes "$DEBUGGEE" "$FAULTS" segv preload
    expect_in err 'Invalid write of size 4'
    expect_in out 'signal 11'
    expect_eq "$(grep -c 'INTERNAL ERROR\|Syscall param' err || true)" 0
}

test_valgrind_follows_a_module_under_tpctl() {
    if [[ ! -x $VALGRIND ]]; then
        echo "skipped: scripts/setup test-all installs valgrind"
        return
    fi
    "$VALGRIND" -q tpctl start --foreground -j 1 --module "$FAULTS" 2>findings &
    await tpctl call nothing </dev/null 2>/dev/null
    tpctl call use_after_free </dev/null
    tpctl stop
    wait $!
    expect_in findings 'use_after_free (faults.c:'
    expect_eq "$(grep -c 'Syscall param' findings || true)" 0
}

run_tests "$@"
