# shellcheck shell=bash
# What the scripts of this folder share.
# shellcheck source=tests/support/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../support/lib.sh"

# shellcheck disable=SC2034
WITH_MODULES=(--module "$MODULES/handlers.so" --module "$MODULES/hazards.so")

# Ends the script, in a way that ctest lists.
skip() {
    echo "SKIPPED: $*"
    exit 77
}

keeper_pid() { pgrep --parent "$(status_of .pid)" --exact tpool-keeper; }
has_lines() { [[ -e $1 ]] && (($(wc -l <"$1") >= $2)); }
log_count() { grep -cF -- "$1" "$TPOOL_HOME/default/log" || (($? == 1)); }

all_are_gone() {
    local pid
    for pid; do
        is_gone "$pid" || return 1
    done
}

# expect_exit_of PID CODE, for a background command.
expect_exit_of() {
    local got=0
    await is_gone "$1"
    wait "$1" || got=$?
    expect_eq "exit $got" "exit $2"
}

# expect_each_ran_once COUNT: for jobs that wrote the numbers 1 to COUNT to the file `ledger`.
expect_each_ran_once() {
    diff <(sort -n ledger) <(seq "$1") >&2 || fail "the ledger does not hold each job once"
}

# Root is exempt from RLIMIT_NPROC, and is the one who can be two users.
# shellcheck disable=SC2034
AS_NOBODY=(setpriv --reuid 65534 --regid 65534 --clear-groups)
can_be_nobody() { "${AS_NOBODY[@]}" test -x "$BUILD/bin/tpctl" -a -r "$0" 2>/dev/null; }
