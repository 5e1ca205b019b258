#!/usr/bin/env bash
# map with streams that are closed, full or a terminal, with inputs that would be huge, and with private files.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"
# shellcheck source=tests/operate/terminal.sh
source "$(dirname "$0")/../operate/terminal.sh"

test_progress_and_messages_go_below_an_unfinished_line() {
    printf '%s\n' quick bad slow >list
    cat >work <<'END'
[ "$1" = quick ] || until [ -e "$1" ]; do sleep 0.01; done
printf 'from %s' "$1"
[ "$1" != bad ]
END
    open_terminal 100 10 'tpctl map -j 3 sh work <list; sleep 300'
    await shows '^1/3 '
    touch bad
    await shows '^2/3 '
    touch slow
    await shows '^tpctl: 2 ok'
    expect_eq "$(cut -d: -f1,2 screen | grep . | cut -c1-19)" 'from quick
from bad
tpctl: line 2 "bad"
from slow
tpctl: 2 ok, 1 fail'
}

test_an_input_whose_stderr_is_lost_is_not_recorded() {
    # shellcheck disable=SC2016
    local map=(tpctl map -j 1 --results results --resume sh -c '[ "$0" = quiet ] || echo "$0" >&2')
    printf '%s\n' quiet loud >list
    expect_exit 1 sh -c '"$@" <list 2>/dev/full' sh "${map[@]}"
    expect_eq "$(jq -r .input results)" quiet
    expect_exit 0 "${map[@]}" <list
    expect_in err loud
}

test_a_closed_stdin_is_not_an_empty_one() {
    tpctl start -j 1 --module "$MODULES/handlers.so"
    for command in 'tpctl map true' 'tpctl map --handler echo' 'tpctl call echo'; do
        expect_exit 1 sh -c "$command <&-"
        expect_in err 'Bad file descriptor'
    done
}

test_closed_output_matters_only_if_results_go_there() {
    seq 3 >list
    expect_exit 0 sh -c 'tpctl map true <list >&-'
    expect_exit 1 sh -c 'tpctl map echo <list >&-'
    expect_in err 'cannot write the output'
    expect_exit 0 sh -c 'tpctl map sh -c "echo out; echo err >&2" <list 2>&-'
    expect_eq "$(xargs <out)" 'out out out'
}

test_a_line_that_passes_arg_max_is_refused_unbuilt() {
    local places room
    mapfile -t places < <(printf '{}\n%.0s' {1..1000})
    room=$(($(getconf ARG_MAX) / 1000))
    printf '%0*d\n' 100000 0 $((room + 1)) 0 $((room / 2)) 0 >list
    expect_exit 1 tpctl map -k --results results true "${places[@]}" <list
    expect_eq "$(jq -c '[.code, (.argv | length)]' results | xargs)" '[126,0] [126,0] [0,1001]'
    expect_eq "$(grep -c 'line [12] .*too long' err)" 2
}

back_up() {
    echo secret >results
    expect_exit 0 tpctl map --results results true </dev/null
    expect_eq "$(cat results~)" secret
}

test_a_backup_has_no_more_readers_than_its_file() {
    umask 022
    back_up
    expect_eq "$(stat -c %a results~)" 644
    ln results~ old
    echo public >old
    chmod 640 results
    ((EUID != 0)) || chown 65534:65534 results
    back_up
    expect_eq "$(stat -c %a:%u:%g results~)" "$(stat -c 640:%u:%g results)"
    expect_eq "$(cat old)" public

    ln -sf old results~
    back_up
    expect_eq "$(cat old)" public
}

test_an_acl_makes_a_backup_private() {
    install -m 640 /dev/null results
    if ! setfacl -d -m u:65533:r .; then
        echo "skipped: this file system has no ACLs"
        return
    fi
    back_up
    expect_eq "$(stat -c %a results~)" 600
    setfacl -k .
    setfacl -m g::-,u:65533:r results
    back_up
    expect_eq "$(stat -c %a results~)" 600
}

run_tests "$@"
