#!/usr/bin/env bash
# A Redis that restarts, hangs, forgets or refuses.
# shellcheck source=tests/bridge/lib.sh
source "$(dirname "$0")/lib.sh"

start_with_a_running_task() {
    start_redis
    start_pool default -j 1
    start_bridge default --lease 600ms gate echo
    id=$(add gate "$PWD/open")
    await test -e open.started
}

expect_service() { expect_eq "$(result_of echo "$(add echo again)")" "ok 0 0 again"; }

save_and_stop_redis() {
    for n in {1..500}; do echo "SET filler$n $(printf %01024d "$n")"; done | redis >/dev/null
    redis CONFIG SET rdbcompression no >/dev/null
    redis SHUTDOWN SAVE
    await is_gone "$REDIS_PID"
}

# It takes a tenth of a second for each key, until finish_loading.
start_loading() { launch_redis --key-load-delay 100000 --loading-process-events-interval-bytes 1024; }
has_said_loading() { redis INFO errorstats | grep -q LOADING; }
finish_loading() {
    await has_said_loading
    redis CONFIG SET key-load-delay 0 >/dev/null
    await prints PONG redis PING
}

test_a_result_waits_for_redis_to_restart_and_load() {
    start_with_a_running_task
    save_and_stop_redis
    await logged default 'will keep trying'
    touch open
    await status_is '.completed == 1'
    start_loading
    finish_loading
    expect_eq "$(result_of gate "$id") $(lines_in open.started)" "ok 0 0 1"
    await logged default 'is back'
    expect_service
}

test_serve_and_call_wait_for_a_redis_that_is_loading() {
    start_redis
    start_pool default -j 1
    save_and_stop_redis
    start_loading
    tpool-bridge call --redis "$URL" echo <<<loaded >reply &
    caller=$!
    await has_said_loading
    launch_bridge default echo
    await logged default LOADING
    finish_loading
    expect_end $caller 0
    expect_eq "$(cat reply)" loaded
}

test_it_serves_again_after_a_restart_that_lost_everything() {
    start_with_a_running_task
    end_process "$REDIS_PID"
    launch_redis
    await logged default 'is back'
    touch open
    expect_service
    expect_eq "$(redis EXISTS "tpool:gate:result:$id")" 0
}

test_an_id_that_is_used_again_does_not_get_the_old_result() {
    start_redis
    start_pool default -j 2
    start_bridge default gate
    redis XADD tpool:gate 1-1 input "$PWD/old" >/dev/null
    await test -e old.started
    printf '%s\n' MULTI FLUSHALL "XADD tpool:gate 1-1 input $PWD/new" EXEC | redis >/dev/null
    await test -e new.started
    touch old
    await status_is '.completed == 1 and .slots_used == 1'
    expect_eq "$(redis EXISTS tpool:gate:result:1-1)" 0
    touch new
    expect_eq "$(result_of gate 1-1)" "ok 0 0"
}

test_it_survives_the_loss_of_a_stream_a_group_a_script_or_a_connection() {
    start_redis
    start_pool default -j 1
    start_bridge default echo
    for blow in "DEL tpool:echo" "XGROUP DESTROY tpool:echo tpool" FLUSHALL "SCRIPT FLUSH" \
        "CLIENT KILL TYPE normal"; do
        await is_watching
        redis <<<"$blow" >/dev/null
        expect_service
    done
    expect_eq "$(status_of .completed)" 5
}

test_a_key_of_another_type_holds_up_only_its_own_handler() {
    start_redis
    start_pool default -j 1
    redis SET tpool:fail text >/dev/null
    expect_exit 1 tpool-bridge serve --redis "$URL" echo fail
    expect_in err "the key tpool:fail holds a string, not a stream"
    expect_exit 1 tpool-bridge call --redis "$URL" fail
    expect_in err "tpool:fail holds something other than a stream"

    redis DEL tpool:fail >/dev/null
    start_bridge default --lease 600ms echo fail
    redis SET tpool:fail text >/dev/null
    await logged default "cannot read tpool:fail"
    expect_service
    expect_eq "$(redis GET tpool:fail)" text
    redis DEL tpool:fail >/dev/null
    redis SET tpool:fail:result:1-1 stale >/dev/null
    redis XADD tpool:fail 1-1 input 2 >/dev/null
    await prints 0 length_of fail
    expect_eq "$(result_of fail 1-1) $(grep -c 'cannot read' default.log)" "failed 2 0 2 1"
}

test_a_backlog_that_has_filled_redis_is_still_served() {
    start_redis
    load echo 100 add
    large=$(add inflate 100000)
    redis CONFIG SET maxmemory 1 >/dev/null
    expect_exit 4 tpool-bridge call --redis "$URL" echo
    expect_in err "out of memory"
    start_pool default -j 2
    start_bridge default --lease 3s echo inflate
    load echo 100 check
    await logged default "out of memory"
    expect_eq "$(redis EXISTS "tpool:inflate:result:$large") $(held inflate)" "0 1"
    redis CONFIG SET maxmemory 0 >/dev/null
    await prints 100000 redis HSTRLEN "tpool:inflate:result:$large" reply
    expect_eq "$(status_of .completed)" 101
}

test_results_wait_while_redis_takes_no_writes() {
    start_with_a_running_task
    redis CONFIG SET min-replicas-to-write 1 >/dev/null
    touch open
    await logged default NOREPLICAS
    redis CONFIG SET min-replicas-to-write 0 >/dev/null
    expect_eq "$(result_of gate "$id") $(lines_in open.started)" "ok 0 0 1"
}

test_a_reply_that_redis_cannot_hold_is_a_failure() {
    start_redis --proto-max-bulk-len 1mb
    start_pool default -j 2
    start_bridge default inflate echo
    id=$(add inflate 3000000)
    expect_eq "$(result_of inflate "$id")" "failed -90 0"
    expect_eq "$(status_of .completed)" 1
    expect_service
}

test_a_hung_connection_is_given_up() {
    start_with_a_running_task
    kill -STOP "$REDIS_PID"
    touch open
    await logged default 'will keep trying'
    kill -CONT "$REDIS_PID"
    expect_eq "$(result_of gate "$id") $(lines_in open.started)" "ok 0 0 1"
    expect_service
}

test_each_silence_doubles_the_patience() {
    start_redis
    start_pool default -j 1
    start_bridge default --lease 600ms echo
    await is_watching
    first=${EPOCHREALTIME/[.,]/}
    redis CLIENT PAUSE 600000 WRITE >/dev/null
    # Each new connection begins with a PING: one after 2 s of silence, and one after 4 s more.
    await_calls ping 2
    elapsed_ms=$(((${EPOCHREALTIME/[.,]/} - first) / 1000))
    redis CLIENT UNPAUSE >/dev/null
    ((elapsed_ms > 5500)) || fail "the second connection was given up after $elapsed_ms ms"
    expect_service
}

test_an_entry_whose_delivery_never_arrived_does_not_wait_for_its_lease() {
    start_redis
    start_pool default -j 1
    start_bridge default --lease 1h --attempts 1 echo
    await is_watching
    consumer=$(sed -n 's/.*, as //p' default.log)
    printf '%s\n' MULTI "XADD tpool:echo 1-1 input stray" "XREADGROUP GROUP tpool $consumer STREAMS tpool:echo >" \
        "CLIENT KILL TYPE normal" EXEC | redis >/dev/null
    expect_eq "$(result_of echo 1-1)" "ok 0 0 stray"
}

test_reconnecting_backs_off() {
    start_redis
    start_pool default -j 1
    start_bridge default echo
    await is_watching
    started=${EPOCHREALTIME/[.,]/}
    printf '%s\n' "CONFIG RESETSTAT" "CONFIG SET min-replicas-to-write 1" "CLIENT KILL TYPE normal" | redis >/dev/null
    # Each attempt loads two scripts, and six delays add up to more than 1.5 s.
    await has_run 'script|load' 12
    elapsed_ms=$(((${EPOCHREALTIME/[.,]/} - started) / 1000))
    ((elapsed_ms > 1500)) || fail "six attempts in $elapsed_ms ms"
    expect_eq "$(grep -c 'will keep trying' default.log)" 1
}

test_it_stops_while_redis_is_away() {
    start_with_a_running_task
    busy=$BRIDGE_PID
    start_pool idle -j 1
    start_bridge idle pid
    end_process "$REDIS_PID"
    await logged idle 'will keep trying'
    kill -TERM "$BRIDGE_PID"
    expect_end "$BRIDGE_PID" 0
    touch open
    kill -TERM "$busy"
    expect_end "$busy" 1
    expect_in default.log "results that could not be stored: 1"
}

run_tests "$@"
