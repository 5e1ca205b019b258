#!/usr/bin/env bash
# The table for users of xargs and parallel: where a row has a command on each side, both give the same.
# shellcheck disable=SC2016 source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"

# outcome_of DIRECTORY COMMAND: its sorted output, whether it succeeded, and how often ./flaky was run.
outcome_of() (
    mkdir -p "$1/logs"
    cd "$1"
    printf '%s\n' logs/a.log 'logs/b c.log' logs/d.tar.gz >list
    while read -r name; do printf 'one\n%s\n' "$name" >"$name"; done <list
    tr '\n' '\0' <list >list0
    seq 9000 >numbers
    printf '%s\n' 'echo a | tr a b' 'echo $((1 + 2))' >commands
    printf 'a\t1\nb c\t2\n' >sheet.tsv
    printf 'name,size\na,1\nb c,2\n' >sheet.csv
    printf '%s\n' '#!/bin/sh' 'echo "$1" >>runs' 'echo "$1"' '[ "$(grep -cx "$1" runs)" -ge 3 ]' >flaky
    chmod +x flaky
    touch runs
    if bash -c "$2" >printed 2>complaints; then echo succeeded; else echo failed; fi
    sort printed runs
)

rows_agree() {
    local count=0 theirs ours
    export PARALLEL_HOME=$PWD PARALLEL_SHELL=/bin/sh
    while IFS=$'\t' read -r -u 3 theirs ours; do
        count=$((count + 1))
        outcome_of "theirs$count" "$theirs" >expected
        outcome_of "ours$count" "$ours" >got
        [[ $(wc -l <got) -gt 1 || $ours == */dev/null ]] || fail "no output from $ours"
        diff expected got >&2 || fail "these differ: $theirs and $ours"
    done 3< <(sed -n 's/^| `\('"$1"' [^`]*\)` | `\(tpctl map [^`]*\)` |$/\1\t\2/p' "$SOURCE/docs/from-shell-tools.md")
    expect_eq $count "$(grep -c "^| \`$1 " "$SOURCE/docs/from-shell-tools.md")"
    ((count > 5))
}

test_the_rows_for_xargs() { rows_agree xargs; }
test_the_rows_for_parallel() { rows_agree parallel; }

run_tests "$@"
