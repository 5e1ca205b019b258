#!/usr/bin/env bash
# Prints how many entries a second go through one Redis, one bridge and a pool of two workers: 8-byte echoes,
# from the first XADD until the last result is stored. It checks every result.
#
#     tests/bridge/rate.sh BUILD_DIRECTORY COUNT
if (($# != 2)); then
    echo "usage: $0 BUILD_DIRECTORY COUNT" >&2
    exit 2
fi
TPOOL_BUILD=$1
count=$2
# shellcheck source=tests/bridge/lib.sh
source "$(dirname "$0")/lib.sh"

measure() {
    start_redis
    start_pool default -j 2 --prestart
    start_bridge default echo
    load echo "$count" rate
    tpctl stop
    expect_end "$BRIDGE_PID" 0
    end_process "$REDIS_PID"
}

dir=$(realpath "$(mktemp -d -t tpool-rate-XXXXXX)")
trap 'rm -rf "$dir"' EXIT
(run_one measure "$dir") </dev/null
