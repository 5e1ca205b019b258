#!/usr/bin/env bash
# tpool as a part of somebody else's build.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"
# shellcheck source=tests/packaging/users.sh
source "$(dirname "$0")/users.sh"

test_fetch_content_brings_the_library_and_nothing_else() {
    copy_source origin
    git -C origin init --quiet --initial-branch main
    git -C origin add .
    git -C origin -c user.name=test -c user.email=test@localhost commit --quiet --no-gpg-sign --message Import
    copy_users_files
    # Without pkg-config, none of tpctl's or the tests' libraries could be found.
    quietly cmake -S fetched -B build -DURL="file://$PWD/origin" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
        -DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON
    quietly cmake --build build --parallel 2
    expect_shouts build/client

    jq -r '.[] | select(.file | endswith("/client.c")).command' build/compile_commands.json >user.command
    expect_eq "$(grep -oP ' \K-[^Ioc]\S*' user.command)" -DOWN_POOL
    expect_eq "$(grep -oP ' -I\K\S+' user.command)" "$PWD/build/_deps/tpool-src/include"
    expect_exit 1 grep -E ' -[WOg]|/ctl/|/tests/' build/compile_commands.json
    grep -qx CMAKE_BUILD_TYPE:STRING= build/CMakeCache.txt
    ctest --test-dir build --show-only >listed
    expect_in listed 'Total Tests: 0'
    quietly cmake --install build --prefix prefix
    expect_eq "$(find prefix -type f)" prefix/bin/client
}

run_tests "$@"
