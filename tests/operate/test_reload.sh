#!/usr/bin/env bash
# reload.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"

# As a linker does it: a new file, which leaves the old one whole for those that have it mapped.
put_in_place() { install "$1" module.so; }
rebuild_as() { put_in_place "$MODULES/edition_$1.so"; }

start_with_edition_one() {
    rebuild_as one
    LEDGER=$PWD/ledger tpctl start --module module.so --module "$MODULES/handlers.so" "$@"
}

edition() { tpctl call edition </dev/null; }
has_marked() { tail -n 1 ledger 2>/dev/null | grep -q " $1\$"; }

# check_reloads_under_load OPTION...
check_reloads_under_load() {
    start_with_edition_one --policy block "$@"
    for ((i = 1; ; i++)); do
        [[ ! -e enough ]] || break
        echo $i
    done | tee inputs | tpctl map --handler mark --results results >/dev/null &
    await has_marked one
    for next in two one two one two one two one two; do
        rebuild_as $next
        tpctl reload
        expect_eq "$(edition)" $next
        await has_marked $next
    done
    touch enough
    wait $!
    cut -d' ' -f1 ledger | sort -n | cmp - inputs
    expect_eq "$(jq -r .state results | uniq -c | xargs)" "$(wc -l <inputs) ok"
    expect_eq "$(status_of '[.crashed, .replaced, .largest, .recycled >= 9]')" '[0,0,3,true]'
}

test_under_load_every_task_runs_once_and_undisturbed() {
    check_reloads_under_load -j 3
}

test_the_same_holds_with_direct_hand_off() {
    check_reloads_under_load -j 3 --queue 0
}

test_it_neither_waits_for_a_running_job_nor_disturbs_it() {
    start_with_edition_one -j 1
    tpctl submit "${GATE[@]}" open >/dev/null
    await test -s open.started
    edition >queued &
    await status_is '.queued == 1'
    rebuild_as two
    tpctl reload
    job_is 1 running
    touch open
    tpctl wait 1
    wait $!
    expect_eq "$(job_of 1 .attempts) $(wc -l <open.started) $(cat queued)" "1 1 two"
}

test_a_broken_module_leaves_the_old_workers_serving() {
    start_with_edition_one -j 2 --prestart
    await status_is '.idle == 2'
    before=$(status_of '[.handlers, .worker_list[].pid]')
    expect_refusal() {
        expect_exit 1 tpctl reload
        expect_in err module.so
        expect_in err "$1"
        expect_eq "$(edition)" one
        expect_eq "$(status_of '[.handlers, .worker_list[].pid]')" "$before"
    }
    rebuild_as refusing
    expect_refusal 'failed with code 7'
    rebuild_as crashing
    expect_refusal SIGABRT
    put_in_place "$SOURCE/CMakeLists.txt"
    expect_refusal 'invalid ELF header'
    head -c 5000 "$MODULES/edition_two.so" >half-written
    put_in_place half-written
    expect_refusal ''
    rm module.so
    expect_refusal 'No such file'

    rebuild_as two
    tpctl reload
    expect_eq "$(edition)" two
}

test_handler_names_come_and_go_with_the_module() {
    start_with_edition_one
    expect_exit 2 tpctl call only-two
    rebuild_as two
    tpctl reload
    expect_eq "$(tpctl call only-two)" two
    expect_exit 2 tpctl call only-one
    expect_in err 'no handler "only-one"'
    expect_eq "$(status_of '.handlers | map(select(startswith("only")))')" '["only-two"]'
    rebuild_as one
    tpctl reload
    expect_eq "$(tpctl call only-one)" one
}

test_a_queued_task_whose_handler_is_withdrawn_fails() {
    start_with_edition_one --paused
    expect_exit 1 tpctl call only-one &
    await status_is '.queued == 1'
    rebuild_as two
    tpctl reload
    tpctl resume
    wait $!
    expect_in err 'only-one: failed'
    expect_eq "$(status_of .crashed)" 0
}

test_it_follows_a_link_to_a_new_build() {
    ln -s "$MODULES/edition_one.so" current.so
    tpctl start -j 1 --module current.so
    expect_eq "$(edition)" one
    ln -sf "$MODULES/edition_two.so" current.so
    tpctl reload
    expect_eq "$(edition)" two
}

test_without_a_pool_it_exits_3() {
    expect_exit 3 tpctl reload
}

run_tests "$@"
