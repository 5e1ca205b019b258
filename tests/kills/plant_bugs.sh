#!/usr/bin/env bash
# Shows that the kill tests can fail. Plants one bug at a time in a scratch copy of the sources, and prints what
# each test makes of it. Fails if a bug gets past them all.
#
#     tests/kills/plant_bugs.sh [BUG...]    (default: all)
set -euo pipefail
cd "$(dirname "$0")/../.."

# Most of these bugs show as a hang.
export KILLS_PATIENCE_MS=${KILLS_PATIENCE_MS:-5000} KILLS_COUNT=${KILLS_COUNT:-300}

wanted=" $* " planted=0 escaped=0
scratch=$(mktemp -d -t tpool-bugs-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$scratch"
cd "$scratch"
export TMPDIR=$scratch
cmake -B build -DBUILD_TESTING=ON >/dev/null

die() {
    echo "$*" >&2
    exit 2
}

# catches SUITE [PART]: prints its verdict, and succeeds if the suite fails.
catches() {
    if KILLS_ONLY=${2-} "build/tests/kills/kills_test_$1" >log 2>&1; then
        printf '  %-7s passes\n' "$1"
        return 1
    fi
    printf '  %-7s FAILS: %s\n' "$1" "$(sed -n 's/.*:[FE]:[^:]*:[^:]*:0: //p' log)"
    # That is the harness's own failure, and no catch.
    ! grep -q 'has that name' log
}

# plant NAME SCENARIO OPERATION FILE TEXT REPLACEMENT: to save time, only that scenario of the fault points and
# that operation of the steps are run.
plant() {
    local name=$1 scenario=$2 operation=$3 file=$4 text=$5 replacement=$6 original caught=0
    [[ $wanted == "  " || $wanted == *" $name "* ]] || return 0
    original=$(<"$file")
    [[ $original == *"$text"* ]] || die "$name: $file no longer holds: $text"
    echo "$name"
    printf '%s\n' "${original/"$text"/"$replacement"}" >"$file"
    cmake --build build --parallel "$(nproc)" --target kills_test_{points,steps,chaos} >log 2>&1 || die "$(<log)"
    catches points "$scenario" && caught=1
    catches steps "$operation" && caught=1
    catches chaos && caught=1
    printf '%s\n' "$original" >"$file"
    planted=$((planted + 1)) escaped=$((escaped + !caught))
}

plant no-repost 'round trips' 'finish, ring, inline' src/supervisor/exits.c \
    'wake_waiter_again(sup, index);' ';'
plant no-wake-after-death 'burst' 'submit detached, ring, inline' src/supervisor/workers.c \
    'tp_wake_idle_worker(&sup->shm);' ';'
plant unaccepted-task-kept 'burst' 'submit detached, ring, inline' src/supervisor/recovery.c \
    'if (!accepted)' 'if (!accepted && !(word & TP_WORD_DETACHED))'
plant detached-task-dropped 'abort' 'release pending, ring, inline' src/supervisor/recovery.c \
    'word & TP_WORD_DETACHED || client == TP_COMPANION_CLIENT' 'client == TP_COMPANION_CLIENT'
plant extent-not-named 'burst' 'submit, ring, arena' src/shm/table.h \
    'return tp_cas(word, &vacant, table->signature);' \
    'if (table->intent) tp_store_relaxed(table->intent, 0);
     if (!tp_cas(word, &vacant, table->signature)) return false;
     if (table->intent) tp_store_relaxed(table->intent, table->intent_base + entry);
     return true;'
plant waiter-not-freed 'first tasks' 'cancel running, ring, inline' src/supervisor/recovery.c \
    'tp_store(&waiter->owner, 0);' ';'
plant holes-not-recounted 'lap' 'cancel pending, ring, inline' src/supervisor/recovery.c \
    'atomic_exchange(&own->untallied, 0)' 'false'
plant moving-reply-leaks 'large payloads' 'finish, ring, arena' src/shm/slot.c \
    'tp_arena_free(shm, index, &slot->next_reply_extent);' ';'
plant template-not-remade 'burst' 'fork: template' src/supervisor/template.c \
    'lose_template(sup, tp_describe_exit(status));' ';'
plant unheard-spare-kept 'burst' 'fork: template' src/supervisor/orphans.c \
    'return !owner || !tp_is_own_child(sup, owner);' \
    'return !owner || (!tp_is_own_child(sup, owner) && owner != sup->last_template);'

echo "$planted bugs planted, $escaped escaped"
((planted > 0 && escaped == 0))
