# shellcheck shell=bash
# Watching and upsetting a pool's system calls with strace. Source it after lib.sh.

if ! cause=$(strace -o /dev/null true 2>&1); then
    echo "SKIPPED: strace cannot trace here: $cause"
    exit 77
fi

# LeakSanitizer cannot work in a process that is traced.
export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}detect_leaks=0

# start_traced STRACE_OPTION... -- START_OPTION...: a pool whose processes' calls all go to the file `calls`.
# A traced keeper is a descendant of its tracer, which is all that Yama allows by default.
start_traced() {
    local options=()
    while [[ $1 != -- ]]; do options+=("$1") && shift; done
    strace -f -y -qq -o calls "${options[@]}" tpctl start --foreground "${@:2}" 2>pool.err &
    # shellcheck disable=SC2034
    tracer=$!
    await tpctl status >/dev/null 2>&1
}
