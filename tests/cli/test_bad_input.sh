#!/usr/bin/env bash
# Bad input gets the right exit code and a message that names the cause, and leaves nothing running.
# shellcheck source=tests/support/lib.sh disable=SC2016
source "$(dirname "$0")/../support/lib.sh"

# refused CODE TEXT ARGUMENT...
refused() {
    expect_exit "$1" tpctl "${@:3}"
    expect_in err "$2"
    expect_eq "$(cat out)" ""
}

test_commands_and_options() {
    refused 2 'a command is needed'
    refused 2 '"frobnicate"' frobnicate
    refused 2 '"--bogus"' --bogus status
    refused 2 '"--bogus"' status --bogus
    refused 2 '"--cor"' start --cor 1
    refused 2 '"--json=1"' status --json=1
    refused 2 '--core needs a value' start --core
    refused 2 '"extra"' status extra
    refused 2 'CMD' submit
    refused 2 'CMD' submit --
    refused 2 'ID' show
    refused 2 'ID' cancel
    refused 2 'a setting' set
    refused 2 '"--queue"' set --queue 1
    refused 2 'one of the two' stop --now --keep
    refused 125 '"--bogus"' run --bogus true
}

test_values() {
    for number in '' x -1 1.5 1e3 0x10 '1 2' ٣; do
        refused 2 '--core needs a whole number' start --core "$number"
    done
    for duration in '' s -1s 1x 1h30 1m1h 1,5s 1..5 inf nan; do
        refused 2 '--keep-alive needs a duration' start --keep-alive "$duration"
    done
    for size in '' M -1 1.5 1X 1MM; do
        refused 2 '--memory needs a size' start --memory "$size"
    done
    refused 2 'the limit is 1000' start --max 1001
    refused 2 'the limit is 1000' start -j 18446744073709551617
    refused 2 'the limit is 500000' start --queue 500001
    refused 2 'the limit is' start --grace 99999999999999999999h
    refused 2 'the limit is 49d' submit --timeout 50d true
    refused 2 'must be from 1' start --max 0
    refused 2 'core (3) is above max (2)' start --core 3 --max 2
    refused 2 'needs a keep-alive' start --core-timeout --keep-alive 0
    refused 2 'needs a queue' start --queue 0 --policy discard-oldest
    refused 2 '"drop"' start --policy drop
    for name in '' . .x -x a/b 'a b' "$(printf '%065d' 0)"; do
        refused 2 'not a valid pool name' -p "$name" start
    done
    [[ ! -e $TPOOL_HOME ]]
}

test_values_as_people_type_them() {
    tpctl start --core $' 2\r' --keep-alive 1h30m --grace 1.5
    # Not at the start, and with no worker: AddressSanitizer's shadow memory is over any such limit.
    tpctl set --memory 1.5GiB
    expect_eq "$(status_of '[.core, .keep_alive_ms, .grace_ms, .memory_bytes]')" '[2,5400000,1500,1610612736]'
    tpctl set --keep-alive=250ms --grace '1m 1.1s' --memory none
    expect_eq "$(status_of '[.keep_alive_ms, .grace_ms, .memory_bytes]')" '[250,61100,0]'
    tpctl submit true
    tpctl wait $'\xef\xbb\xbf1\r'
}

test_modules() {
    echo 'not a library' >text.so
    refused 1 'missing.so: No such file' start --module missing.so
    refused 1 'text.so' start --module text.so
    refused 1 'no tp_module_init' start --module "$MODULES/no_init.so"
    refused 1 'failed with code 42' start --module "$MODULES/init_fails.so"
    refused 1 'init_crashes.so crashed' start --module "$MODULES/handlers.so" --module "$MODULES/init_crashes.so"
    expect_in err SIGSEGV
    cp "$MODULES/handlers.so" twin.so
    refused 1 '"echo" is taken' start --module "$MODULES/handlers.so" --module twin.so
    expect_exit 3 tpctl status
    tpctl start --module twin.so --module ./twin.so
}

test_ids_handlers_and_inputs() {
    tpctl start --module "$MODULES/handlers.so"
    for command in show logs wait cancel retry; do
        refused 2 'there is no job 7' "$command" 7
        refused 2 '"seven" is not a job id' "$command" seven
        refused 2 '"0" is not a job id' "$command" 0
    done
    refused 2 'there is no job 7' submit --after 7 true
    refused 2 'is not a job id' submit --after '' true
    refused 2 '"done"' list --state ok,done
    refused 2 'bytes long' submit --label '' true
    refused 2 'no handler "nope"' call nope
    expect_in err echo
    refused 2 'no handler " job"' call ' job'
    truncate -s 1025M huge
    refused 2 'the limit is 1GiB' call echo <huge
    expect_eq "$(tpctl list --json)" '[]'
    expect_eq "$(status_of '[.workers, .slots_used]')" '[0,0]'
}

test_a_message_cannot_drive_the_terminal() {
    refused 2 '\x1b[2J' $'\e[2J'
}

test_output_that_cannot_be_written_is_a_failure() {
    tpctl start
    tpctl wait "$(tpctl submit echo hello)"
    for command in status list 'logs 1' --help; do
        expect_exit 1 sh -c "tpctl $command >/dev/full"
        expect_in err 'No space'
    done
}

test_every_command_has_help_and_is_in_the_reference() {
    expect_exit 0 tpctl --version
    grep -qx 'tpctl [0-9.]*' out
    mapfile -t commands < <(tpctl --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p')
    ((${#commands[@]} >= 18))
    for command in "${commands[@]}"; do
        expect_in "$SOURCE/docs/tpctl.md" "### $command"
        expect_exit 0 tpctl "$command" --help
        grep -oP '^ +(-., )?\K--[a-z-]+' out | while read -r option; do
            expect_in "$SOURCE/docs/tpctl.md" "$option"
        done
    done
}

run_tests "$@"
