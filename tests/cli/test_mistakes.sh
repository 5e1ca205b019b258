#!/usr/bin/env bash
# Commands that could look successful while work is lost, repeated or wrong.
# shellcheck disable=SC2016 # the jobs' shells expand these
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"

test_wait_refuses_a_label_that_no_job_has() {
    tpctl start
    tpctl submit --label nightly true >/dev/null
    expect_exit 2 tpctl wait --label nigthly
    expect_in err nigthly
    expect_exit 2 tpctl wait --label nigthly 1
    tpctl wait --label nightly
    expect_exit 0 tpctl cancel --label nigthly
}

test_map_needs_the_pool_that_it_names() {
    expect_exit 3 tpctl -p absent map touch <<<ran
    expect_exit 3 tpctl map --pool absent touch <<<ran
    test ! -e ran
    TPOOL_NAME=absent tpctl map touch <<<ran
    test -e ran
}

test_an_argument_that_names_a_descriptor_is_refused() {
    tpctl start
    local word
    for word in /dev/fd/7 /proc/self/fd/7 --file=/dev/fd/7; do
        expect_exit 2 tpctl submit echo "$word" 7</dev/null
        expect_in err descriptor
        expect_exit 2 tpctl map echo "$word" 7</dev/null <<<line
    done
    expect_eq "$(tpctl list --json | jq length)" 0
    tpctl wait "$(tpctl submit echo /dev/fd/1 /dev/fd/3 /dev/fd/7x 'cat f=/dev/fd/7' 3<&- 7</dev/null)"
}

test_map_keeps_a_cr_in_a_long_first_line() {
    printf 'a\r%070000d\nbb\nccc\n' 0 >list
    expect_eq "$(tpctl map -k sh -c 'echo ${#0}' <list | xargs)" '70002 2 3'
    printf 'a\r%0300000d\nbb\nccc\n' 0 >list
    expect_exit 1 tpctl map -k sh -c 'echo ${#0}' <list
    expect_eq "$(xargs <out)" '2 3'
    printf 'a\r%070000d\rbb\r' 0 >list
    expect_eq "$(tpctl map -k sh -c 'echo ${#0}' <list | xargs)" '1 70000 2'
    printf 'a\r%09000000d\nbb\nccc\n' 0 >list
    expect_exit 1 tpctl map -k sh -c 'echo ${#0}' <list
    expect_eq "$(tail -n 2 out | xargs)" '2 3'
}

test_map_shows_no_more_of_a_too_long_line_than_there_is() {
    local filler
    printf -v filler '%0*d' $((32 * $(getconf PAGESIZE) - 6)) 0
    expect_exit 1 tpctl map --results results true "$filler{}" <<<$'0123456789\nab'
    expect_eq "$(jq -r 'select(.state != "ok") | .input' results)" 0123456789
}

test_retry_leaves_a_job_whose_key_is_held() {
    tpctl start -j 1 --paused
    for key in a a b; do tpctl cancel "$(tpctl submit --unique "$key" true)"; done
    expect_exit 1 tpctl retry 1 2 3
    expect_eq "$(xargs <out)" '1 3'
    expect_in err 'job 2 was not retried: job 1 holds'
    job_is 2 cancelled
    tpctl resume
    tpctl wait 1
    expect_eq "$(tpctl retry 2)" 2
}

test_a_new_job_has_none_of_an_old_ones_logs() {
    tpctl start
    tpctl wait "$(tpctl submit sh -c 'echo old; echo old >&2')"
    tpctl retry 1 >/dev/null
    tpctl stop
    rm "$TPOOL_HOME"/default/jobs.db*
    tpctl start
    tpctl wait "$(tpctl submit true)"
    expect_eq "$(tpctl logs 1; tpctl logs 1 --stderr)" ""
    tpctl wait "$(tpctl retry 1)"
    expect_eq "$(tpctl logs 1; tpctl logs 1 --stderr)" ""
}

# Rows of many sizes, of which some stay, make SQLite move rows between pages as it deletes.
test_clean_erases_the_environments() {
    tpctl start -j 2 --no-sync
    tpctl submit "${GATE[@]}" gate >/dev/null
    local number value options mixed=23
    for ((number = 1; number <= 300; number++)); do
        mixed=$(((mixed * 75 + 74) % 65537))
        printf -v value '%*s' $((mixed / 4 % 200)) ''
        if ((mixed % 4)); then value=${value// /hush} options=--label=gone; else value=${value// /kept} options=--after=1; fi
        env -i TPOOL_HOME="$TPOOL_HOME" VALUE="$number$value" "$BUILD/bin/tpctl" submit $options /bin/true >/dev/null
    done
    tpctl wait --label gone
    grep -rqF hush "$TPOOL_HOME"
    tpctl clean 2>/dev/null
    expect_exit 1 grep -rlF hush "$TPOOL_HOME"
}

test_clean_waits_for_a_reader_that_still_needs_the_old_records() {
    tpctl start
    tpctl wait "$(VALUE=hush tpctl submit true)"
    sqlite3 -readonly "$TPOOL_HOME/default/jobs.db" 'BEGIN; SELECT count(*) FROM jobs' \
        '.shell touch reading; until [ -e gate ]; do sleep 0.01; done' >/dev/null &
    await test -e reading
    tpctl clean 2>/dev/null &
    # shellcheck disable=SC2317 # await calls it
    is_forgotten() { [[ $(tpctl list --json | jq length) == 0 ]]; }
    await is_forgotten
    tpctl wait "$(tpctl submit true)"
    touch gate
    wait $!
    expect_exit 1 grep -rlF hush "$TPOOL_HOME"
}

test_wait_in_a_job_leaves_out_that_job_and_those_after_it() {
    tpctl start -j 2 --paused
    {
        tpctl submit --label all "${GATE[@]}" gate
        tpctl submit --label all env -i TPOOL_HOME="$TPOOL_HOME" PATH="$PATH" sh -c '
            for id in 2 4; do tpctl wait $id; echo $?; done
            tpctl wait --timeout 10ms; echo $?
            touch gate
            tpctl wait && tpctl wait --label all'
        tpctl submit --after 2 true
        tpctl submit --after 3 true
    } >/dev/null
    tpctl resume
    tpctl wait --timeout "$PATIENCE_S" 2 4
    expect_eq "$(tpctl logs 2 | xargs)" '2 2 124'
}

test_wait_in_a_job_that_its_submitter_runs() {
    tpctl start -j 1 --queue 0 --policy caller-runs --paused
    timeout "$PATIENCE_S" tpctl submit sh -c 'tpctl wait; echo $?; tpctl wait 1; echo $?' >/dev/null
    expect_eq "$(job_of 1 .caller_ran) $(tpctl logs 1 | xargs)" 'true 0 2'
}

run_tests "$@"
