#!/usr/bin/env bash
# How lines become arguments, and how output comes back.
# shellcheck disable=SC2016,SC2094 source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"

HANDLERS=(--module "$MODULES/handlers.so" --handler)

test_an_input_is_data_and_replaces_each_place() {
    printf '%s\n' '$(touch pwned); *' '-n' ' {} "a" \ ' >list
    tpctl map -k printf '%s\n' <list | cmp - list
    [[ ! -e pwned ]]
    expect_eq "$(echo '{}a' | tpctl map echo '{}' 'x{}y{}')" '{}a x{}ay{}a'
    expect_eq "$(seq 2 | tpctl map -k sh -c 'cat; echo "$0"')" $'1\n2'
}

test_lists_as_people_save_them() {
    for list in 'a\nb c\n' 'a\r\nb c\r\n' '\xef\xbb\xbfa\nb c' '\n\na\n \t\r\nb c\n\n' 'a\rb c\r'; do
        expect_eq "$(printf %b "$list" | tpctl map -k printf '[%s]')" '[a][b c]'
    done
    printf '\xef\xbb\xbfa\r\n\0\0 \0b' | tpctl map -0 -k printf '[%s]' >got
    printf '[\xef\xbb\xbfa\r\n][][ ][b]' | cmp - got
    printf '\xff\xfea\0\n\0' >list
    expect_exit 2 tpctl map echo <list
    expect_in err UTF-16
    expect_exit 0 tpctl map false
    expect_eq "$(cat out err)" ""
}

test_a_line_that_cannot_be_an_argument_costs_only_itself() {
    local longest=$((32 * $(getconf PAGESIZE) - 1))
    { printf 'a\n\nb\0c\n%*s\n%*s\n%*s\nlast\n' "$longest" x $((longest + 1)) x $((9 * longest)) x; } >list
    expect_exit 1 tpctl map -k sh -c 'echo ${#0}' <list
    expect_eq "$(xargs <out)" "1 $longest 4"
    grep -q 'line 3 .*NUL' err
    expect_eq "$(grep -c 'line [56] .*too long' err)" 2
    tpctl map -k "${HANDLERS[@]}" echo <list | cmp - <(grep -av '^$' list)
}

test_a_crash_or_timeout_costs_one_input() {
    printf '%s\n' 'echo 1' 'kill -SEGV $$' 'exit 139' 'echo 4' >list
    expect_exit 1 tpctl map -k --results results sh -c <list
    expect_eq "$(xargs <out)" "1 4"
    expect_eq "$(jq -sc 'map([.state, .code, .signal])' results)" \
        '[["ok",0,null],["crashed",null,11],["failed",139,null],["ok",0,null]]'
    expect_in err '2 ok, 1 failed, 1 crashed; not ok: line 2 "kill -SEGV $$", line 3 "exit 139"'
    expect_exit 1 tpctl map --timeout 50ms sleep <<<1000
    expect_in err 'line 1 "1000": timeout'
    expect_exit 1 tpctl map ./missing <<<$'\e[2J'
    expect_in err 'line 1 "\x1b[2J": failed with code 127: cannot run "./missing"'
    seq 3 >list
    expect_exit 1 tpctl map "${HANDLERS[@]}" segv <list
    expect_in err '3 crashed'
}

test_outputs_of_any_size_come_whole() {
    printf '%s\n' 300000 1 65534 65535 65536 200000 >list
    local script='yes $0 | head -c $0; echo; yes $0 | head -c $0 >&2'
    xargs -n1 sh -c "$script" <list >wanted 2>wanted-err
    expect_exit 0 tpctl map -j 4 -k sh -c "$script" <list
    cmp out wanted
    cmp err wanted-err
    seq 20 | tpctl map -j 4 sh -c 'yes $0 | head -n 40000' | uniq -c >runs
    expect_eq "$(awk '$1 == 40000' runs | wc -l)" 20
}

test_many_handler_calls_keep_their_order() {
    seq 200000 >list
    tpctl map -k "${HANDLERS[@]}" echo <list | cmp - list
    tpctl map "${HANDLERS[@]}" echo <list | sort -n | cmp - list
}

test_a_slow_producer_gets_early_results() {
    mkfifo list
    tpctl map echo <list >got &
    exec 3>list
    printf 'first\nsec' >&3
    await grep -q first got
    echo ond >&3
    exec 3>&-
    wait $!
    expect_eq "$(xargs <got)" "first second"
}

test_order_behind_a_slow_input_takes_bounded_memory() {
    # Blocks of 60,000 bytes, of which 16 MiB hold 279.
    tpctl start -j 2
    seq 400 >list
    tpctl map -k sh -c '[ $0 != 1 ] || until [ -e open ]; do sleep 0.05; done; printf %60000s $0' <list >got &
    await status_is '.completed > 270 and .active == 1 and .queued == 0'
    status_is '.completed < 300'
    touch open
    wait $!
    tr -s ' ' '\n' <got | grep . | cmp - list
}

test_a_terminal_shows_progress() {
    printf 'open\nshut\n' >list
    touch open
    script -qefc "tpctl map ${GATE[*]@Q} <list" screen >/dev/null &
    await grep -qsE '1/2 \(50%\), [0-9.]+/s, ETA [0-9]:' screen
    touch shut
    wait $!
    expect_in screen '2 ok, in 0:'
}

test_misuse() {
    for words in '' '--resume true' '-j 0 true' '--handler echo true' '--module x.so true' '--timeout soon true'; do
        # shellcheck disable=SC2086
        expect_exit 2 tpctl map $words
    done
    expect_exit 2 tpctl map "${HANDLERS[@]}" missing
    expect_exit 3 tpctl map --handler echo
    expect_exit 1 tpctl map echo <.
    expect_in err 'cannot read the list'
}

run_tests "$@"
