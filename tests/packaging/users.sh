# shellcheck shell=bash
# What the tests that stand in for users share.

# Nothing is to be found in this build by accident.
PATH=${PATH#"$BUILD/bin:"}
unset LD_LIBRARY_PATH PKG_CONFIG_PATH CFLAGS CXXFLAGS

# The output is shown only on failure.
quietly() {
    "$@" >quiet.log 2>&1 || fail "failed: $*"$'\n'"$(tail -n 40 quiet.log)"
}

# copy_source DIRECTORY: what a clone would hold, with any changes not yet committed.
copy_source() {
    mkdir "$1"
    cp -r "$SOURCE"/{CMakeLists.txt,include,src,ctl,docs,tests} "$1"
}

copy_users_files() { cp -r "$SOURCE/tests/packaging/user/." .; }

# expect_shouts PROGRAM: the empty word crashes its worker, and the next is served all the same.
expect_shouts() {
    expect_eq "$("$1" quiet '' please | xargs)" 'QUIET outcome-2-signal-6 PLEASE'
}
