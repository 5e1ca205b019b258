#!/usr/bin/env bash
# The library's binary interface. abi.txt is what has been released: it may gain lines, and no line may change.
#
#     cmake --build build --target abi-baseline
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"

HERE=$SOURCE/tests/packaging
HEADER=$SOURCE/include/tpool.h
LIBRARY=$BUILD/lib/libtpool.so

# compare_with_release HEADER LIBRARY
compare_with_release() {
    bash "$HERE/describe_abi.sh" "$@" >abi.txt || exit
    diff "$HERE/abi.txt" abi.txt
}

test_nothing_released_has_changed() {
    compare_with_release "$HEADER" "$LIBRARY" ||
        fail "Lines with < break programs built against the release. If there are none, build the target abi-baseline."
}

test_a_planted_change_is_caught() {
    while IFS='|' read -r edit broken; do
        sed "$edit" "$HEADER" >tpool.h
        expect_exit 1 compare_with_release tpool.h "$LIBRARY"
        expect_in out "< $broken"
    done <<'END'
s/int code, signal;/int signal, code;/|struct tp_result: at 4, code
s/reserved\[3\]/reserved[4]/|struct tp_result: size 64
s/TP_OK, TP_FAILED/TP_FAILED, TP_OK/|constant TP_OK = 0
s/TP_TRY 0x1U/TP_TRY 0x4U/|constant TP_TRY = 1
s/tp_wait(tp_pool \*pool, tp_id id, int/tp_wait(tp_pool *pool, tp_id id, long/|function tp_wait:
s/typedef uint64_t tp_id/typedef uint32_t tp_id/|type tp_id:
END
    sed /tp_cancel/d "$SOURCE/src/tpool.map" >tpool.map
    cc -shared -o planted.so -Wl,--version-script=tpool.map,-soname,libtpool.so.2 \
        -Wl,--whole-archive "$BUILD/lib/libtpool.a" -Wl,--no-whole-archive
    expect_exit 1 compare_with_release "$HEADER" planted.so
    expect_in out '< symbol tp_cancel@@TPOOL_1'
    expect_in out '< soname libtpool.so.1'
}

test_the_exports_are_the_headers_functions_each_with_a_version() {
    bash "$HERE/describe_abi.sh" "$HEADER" "$LIBRARY" >abi.txt
    diff <(sed -En '/tp_module_init/d; s/^function (tp_\w+):.*/\1/p' abi.txt | sort) \
        <(sed -En 's/@@TPOOL_[0-9.]+$//; s/^symbol //p' abi.txt | sort)
    expect_exit 1 grep -P '^symbol (?!tp_\w+@@TPOOL_)' abi.txt
}

test_the_static_library_takes_no_name_outside_tp() {
    nm --extern-only --defined-only --format=just-symbols "$BUILD/lib/libtpool.a" >names
    expect_in names tp_submit
    expect_exit 1 grep -v '^tp_' names
}

test_it_needs_only_libc() {
    expect_eq "$(objdump -p "$LIBRARY" | awk '$1 == "NEEDED" && $2 !~ /^ld-linux/ { print $2 }')" libc.so.6
    ldd -r "$LIBRARY" >resolved 2>&1
    expect_exit 1 grep undefined resolved
}

run_tests "$@"
