#!/usr/bin/env bash
# What the author of a handler gets from tpctl: preloading, crash reports, coverage and a sanitizer's report.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"

MODULE_SOURCE=$SOURCE/tests/cli/troubled_module.c
# In the sanitized build, that handler would be in charge.
export ASAN_OPTIONS=${ASAN_OPTIONS-}:handle_segv=0:handle_abort=0 UBSAN_OPTIONS=${UBSAN_OPTIONS-}:handle_segv=0

build_module() { cc -shared -fPIC -I"$SOURCE/include" -o module.so "$MODULE_SOURCE" "$@"; }
place_of() { echo "troubled_module.c:$(grep -n "line: $1" "$MODULE_SOURCE" | cut -d: -f1)"; }
expect_line() { grep -qE -- "$1" err || fail "expected '$1' in: $(cat err)"; }

# inits_during COMMAND...: how many it causes, with three crashes after it.
inits_during() {
    : >"$INITS"
    "$@" 2>/dev/null
    printf 'f\nf\nf\nok\n' | expect_exit 1 tpctl map --handler by_letter
    wc -l <"$INITS"
}

test_preload_is_saved_compared_and_renewed_by_reload() {
    build_module
    export INITS=$PWD/inits
    expect_eq "$(inits_during tpctl start -j 1 --preload --module module.so)" 1
    expect_eq "$(inits_during tpctl reload)" 1
    tpctl start --preload
    expect_exit 1 tpctl start --no-preload
    expect_in err 'other settings: --preload'
    tpctl stop --keep
    expect_eq "$(inits_during tpctl start)" 1
    tpctl stop --keep
    (($(inits_during tpctl start --no-preload) > 3))
    expect_exit 1 tpctl start --preload
}

test_call_shows_files_lines_and_inlined_functions_down_to_the_handler() {
    build_module -g -O1
    tpctl start --module module.so
    expect_exit 1 tpctl call fault <<<123456789abcdef
    expect_line '^    SIGSEGV at address 0x10$'
    expect_line "^    #0 $PWD/module.so\+0x[0-9a-f]+ in poke at .*$(place_of poke)$"
    expect_line "^ +inlined in fault at .*$(place_of fault)$"
    expect_eq "$(wc -l <err)" 4
    expect_exit 1 tpctl call by_letter <<<a
    expect_line "in by_letter at .*$(place_of abort)$"
    expect_exit 1 tpctl call by_letter <<<x
    expect_eq "$(wc -l <err)" 1
}

test_a_report_stays_text() {
    printf '#line 1 "a\\033[2Jb.c"\n' | cat - "$MODULE_SOURCE" >odd.c
    MODULE_SOURCE=odd.c build_module -g
    expect_exit 1 tpctl map --module module.so --handler fault <<<1
    expect_in err 'a\x1b[2Jb.c:'
}

test_no_debuginfod_client_is_asked() {
    build_module
    mkdir server
    DEBUGINFOD_URLS=file://$PWD/server DEBUGINFOD_CACHE_PATH=$PWD/cache \
        expect_exit 1 tpctl map --module module.so --handler fault <<<1
    expect_line 'module.so\+0x[0-9a-f]+ in fault$'
    [[ ! -e cache ]]
    expect_eq "$(ldd "$BUILD/bin/tpctl" | grep -c libdw || true)" 0
}

test_map_prints_each_stack_once() {
    build_module -g
    printf 'ok\nf\nabort\nff\n%.0s' {1..100} >list
    expect_exit 1 tpctl map -k -j 2 --module module.so --handler by_letter <list
    expect_eq "$(grep -c "$(place_of poke)" err) $(grep -c "$(place_of abort)" err)" '1 1'
    expect_eq "$(grep -c '^    SIGSEGV at address 0x2, with the same stack as line 2$' err)" 100
    expect_eq "$(grep -c 'SIGABRT, with the same stack as line 3$' err)" 99
    expect_eq "$(wc -l <out)" 100
}

calls_of_by_letter() { gcov -t ./*.gcda | awk -F: '/char letter = /{print $1 + 0}'; }

test_coverage_is_written() {
    build_module --coverage
    seq 3 | tpctl map --module module.so --handler by_letter >/dev/null
    expect_eq "$(calls_of_by_letter)" 3
    for how in --no-preload --preload; do
        rm ./*.gcda
        tpctl start "$how" --module module.so
        seq 5 | tpctl map --handler by_letter >/dev/null
        tpctl stop
        expect_eq "$(calls_of_by_letter)" 5
    done
}

test_a_sanitizers_report_reaches_the_pools_output() {
    build_module -g -fsanitize=address
    ASAN_OPTIONS=detect_leaks=1 LD_PRELOAD=$(ldd module.so | awk '/libasan/{print $3}') tpctl start --module module.so
    expect_exit 1 tpctl call fault <<<1
    await grep -q 'AddressSanitizer: SEGV' "$TPOOL_HOME/default/output"
    tpctl call leak
    tpctl stop
    expect_in "$TPOOL_HOME/default/output" 'LeakSanitizer: detected memory leaks'
    expect_in "$TPOOL_HOME/default/output" ' in leak '
}

run_tests "$@"
