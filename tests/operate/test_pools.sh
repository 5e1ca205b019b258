#!/usr/bin/env bash
# pools.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"

test_running_stopped_and_killed_pools_are_listed_by_name() {
    for name in web10 web9 stopped killed; do tpctl -p $name start -j 1; done
    tpctl -p web9 pause
    tpctl -p web9 submit true >/dev/null
    tpctl -p stopped stop
    killed=$(TPOOL_NAME=killed status_of .pid)
    kill -KILL "$killed"
    await is_gone "$killed"
    mkdir home/not-a-pool 'home/not a name'
    touch home/file

    diff <(tpctl pools | tr -s ' ') - <<END
NAME STATE PID WORKERS ACTIVE QUEUED COMPLETED
killed TERMINATED
stopped TERMINATED
web9 RUNNING $(TPOOL_NAME=web9 status_of .pid) 0 0 1 0 (paused)
web10 RUNNING $(TPOOL_NAME=web10 status_of .pid) 0 0 0 0
END
    tpctl pools --json >pools.json
    expect_eq "$(jq -c '.[0], length' pools.json | xargs -d '\n')" '{"name":"killed","state":"TERMINATED"} 4'
    expect_eq "$(jq -c '.[2]' pools.json)" "$(TPOOL_NAME=web9 status_of .)"
}

test_with_no_pools_the_list_is_empty_and_nothing_is_created() {
    expect_eq "$(tpctl pools --json)" '[]'
    expect_eq "$(tpctl pools | wc -l)" 1
    [[ ! -e home ]]
}

test_a_supervisor_that_does_not_answer_hides_no_other_pool() {
    tpctl start
    tpctl -p other start
    kill -STOP "$(status_of .pid)"
    expect_exit 1 tpctl pools --json
    expect_eq "$(jq -c 'map(.state)' out)" '["UNKNOWN","RUNNING"]'
    expect_in err 'does not answer'
}

test_a_home_that_cannot_be_read_is_an_error() {
    touch home
    expect_exit 1 tpctl pools
    expect_in err 'Not a directory'
}

run_tests "$@"
