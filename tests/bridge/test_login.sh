#!/usr/bin/env bash
# URLs, logins and other things that people get wrong.
# shellcheck source=tests/bridge/lib.sh
source "$(dirname "$0")/lib.sh"

PASSWORD='s3cret p@ss:/%'
ENCODED='s3cret%20p%40ss%3A%2F%25'

expect_echo() {
    expect_exit 0 tpool-bridge call "$@" echo <<<hello
    expect_eq "$(cat out)" hello
}

# expect_refusal CODE TEXT ARGUMENT...
expect_refusal() {
    expect_exit "$1" tpool-bridge "${@:3}"
    expect_in err "$2"
    if grep s3cret out err; then fail "the password was printed"; fi
}

test_a_password_comes_from_a_file_the_url_or_the_environment() {
    start_redis --requirepass "$PASSWORD"
    start_pool default -j 1
    TPOOL_REDIS_PASSWORD=$PASSWORD start_bridge default echo
    for form in '%s' '%s\n' '%s\r\n' '\xef\xbb\xbf%s\r\n' '\n%s\n\n'; do
        # shellcheck disable=SC2059 # the form is the format
        printf "$form" "$PASSWORD" >password
        TPOOL_REDIS_PASSWORD=wrong expect_echo --redis "$URL" --password-file password
    done
    TPOOL_REDIS_PASSWORD=$PASSWORD$'\r' expect_echo --redis "$URL"
    TPOOL_REDIS_PASSWORD=wrong expect_echo --redis "redis://:$ENCODED@127.0.0.1:$PORT"
    expect_echo --redis "redis://$ENCODED@127.0.0.1:$PORT"
    TPOOL_REDIS_PASSWORD="" expect_echo --redis "redis://$ENCODED@127.0.0.1:$PORT"
    TPOOL_REDIS_PASSWORD=$PASSWORD expect_echo --redis "redis://default@127.0.0.1:$PORT"
    expect_refusal 1 "wrong user name or password" call --redis "redis://s3cret@127.0.0.1:$PORT" echo
    expect_echo "--redis=redis://default:s3cret p@ss:/%25@127.0.0.1:$PORT"
    TPOOL_REDIS_URL=" redis://:$ENCODED@127.0.0.1:$PORT/"$'\r' expect_echo
}

test_a_bad_password_file_is_explained() {
    start_redis
    printf '%s\n' s3cret other >two-lines
    printf '\r\n' >empty
    iconv -t UTF-16 <<<s3cret >wide
    expect_refusal 2 "more than one line" call --redis "$URL" --password-file two-lines echo
    expect_refusal 2 "is empty" call --redis "$URL" --password-file empty echo
    expect_refusal 2 "UTF-16" call --redis "$URL" --password-file wide echo
    expect_refusal 2 "No such file" call --redis "$URL" --password-file s3cret echo
}

test_a_refused_login_is_an_error() {
    start_redis --requirepass right
    start_pool default -j 1
    for command in serve call; do
        expect_refusal 1 "it needs a password" $command --redis "$URL" echo
        expect_refusal 1 "wrong user name or password" $command --redis "redis://:s3cret@127.0.0.1:$PORT" echo
    done
    TPOOL_REDIS_PASSWORD=right start_bridge default echo
    end_process "$REDIS_PID"
    launch_redis
    expect_end "$BRIDGE_PID" 1
    expect_in default.log "a password was given, but it has none"
}

test_the_password_is_not_printed_even_if_redis_repeats_it() {
    start_redis --rename-command AUTH ""
    TPOOL_REDIS_PASSWORD=s3cret expect_refusal 1 "unknown command 'AUTH'" call --redis "$URL" echo
}

test_a_password_in_the_command_line_shows_neither_in_ps_nor_in_complaints() {
    start_redis --requirepass s3cret
    start_pool default -j 1
    URL=redis://:s3cret@127.0.0.1:$PORT
    start_bridge default echo
    if grep -a s3cret "/proc/$BRIDGE_PID/cmdline" default.log; then fail "the password shows"; fi
    expect_refusal 2 "no command" "$URL"
    expect_refusal 2 "no option" "--redis=$URL" serve echo
    expect_refusal 2 "no option" serve "--reddis=$URL" echo
    expect_refusal 2 "no option" serve --redis "$URL" --password=s3cret echo
    expect_refusal 2 "no handler" serve --redis "$URL" "$URL"
    expect_refusal 2 "did not expect" call echo "$URL"
}

test_acl_users_need_only_the_documented_rights() {
    start_redis
    start_pool default -j 1
    while read -r rule; do
        expect_eq "$(redis <<<"$rule")" OK
    done < <(grep -o 'ACL SETUSER .*' "$SOURCE/docs/tpool-bridge.md")
    export TPOOL_REDIS_PASSWORD=PASSWORD
    URL=redis://bridge@127.0.0.1:$PORT/1 start_bridge default echo
    expect_echo --redis "redis://caller@127.0.0.1:$PORT/1"
    kill -TERM "$BRIDGE_PID"
    expect_end "$BRIDGE_PID" 0
    expect_eq "$(redis ACL LOG)" ""

    redis ACL SETUSER bridge resetchannels >/dev/null
    redis ACL SETUSER caller resetchannels >/dev/null
    URL=redis://bridge@127.0.0.1:$PORT start_bridge default echo
    expect_echo --redis "redis://caller@127.0.0.1:$PORT"
    redis ACL SETUSER bridge -hset >/dev/null
    expect_refusal 1 "may not run HSET" serve --redis "redis://bridge@127.0.0.1:$PORT" echo
}

test_a_url_may_name_a_database() {
    start_redis
    start_pool default -j 1
    add echo elsewhere >/dev/null
    URL=$URL/3 start_bridge default echo
    expect_echo --redis "REDIS://127.0.0.1:$PORT/3"
    expect_eq "$(length_of echo) $(redis -n 3 TYPE tpool:echo)" "1 stream"
    expect_refusal 1 "DB index is out of range" serve --redis "$URL/99" echo
}

test_a_url_may_hold_an_ipv6_address() {
    if ! grep -qs '^0\{31\}1 ' /proc/net/if_inet6; then
        echo "skipped: this machine has no IPv6 loopback"
        return
    fi
    start_redis --bind ::1
    start_pool default -j 1
    URL="redis://[::1]:$PORT" start_bridge default echo
    expect_echo --redis "redis://[::1]:$PORT/0"
    expect_in default.log "[::1]:$PORT"
}

test_a_bad_url_is_explained_without_being_quoted() {
    start_redis
    while IFS='|' read -r url complaint; do
        expect_refusal 2 "$complaint" call --redis "$url" echo </dev/null
        expect_refusal 2 "$complaint" serve --redis "$url" echo </dev/null
    done <<END
|must begin with redis://
user:s3cret@127.0.0.1:$PORT|must begin with redis://
http://127.0.0.1:$PORT|must begin with redis://
rediss://:s3cret@127.0.0.1:$PORT|TLS
redis://:s3cret@:$PORT|no host
redis://:s3cret|no host
redis://127.0.0.1:s3cret|port must be
redis://127.0.0.1:|port must be
redis://127.0.0.1:0|port must be
redis://127.0.0.1:$((PORT + 65536))|port must be
redis://127.0.0.1:$PORT/-1|database must be
redis://127.0.0.1:$PORT?password=s3cret|no parameters
redis://::1:$PORT|brackets
redis://[::1:$PORT|IPv6
redis://127.0.0.1 x:$PORT|neither a name nor an address
redis://:s3cret%2@127.0.0.1:$PORT|%25
redis://:s3cret%00@127.0.0.1:$PORT|%25
END
}

test_serve_says_what_keeps_it_from_starting() {
    start_redis
    expect_refusal 3 "is not running" serve --redis "$URL" echo
    start_pool default -j 1
    expect_refusal 2 "needs --redis" serve echo
    expect_refusal 2 "needs HANDLER" serve --redis "$URL"
    expect_refusal 2 'no handler "ecco"' serve --redis "$URL" echo ecco
    expect_refusal 2 'no handler " run"' serve --redis "$URL" " run"
    expect_refusal 2 "at least 100ms" serve --redis "$URL" --lease 0 echo
    expect_refusal 2 "at least 1" serve --redis "$URL" --attempts 0 echo
    expect_eq "$(redis DBSIZE)" 0
    end_process "$REDIS_PID"
    expect_refusal 1 "Connection refused" serve --redis "$URL" echo
}

run_tests "$@"
