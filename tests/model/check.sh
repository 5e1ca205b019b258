#!/usr/bin/env bash
# Searches every state of a model.
#
#     check.sh MODEL.pml [NAME[=VALUE]]...
#
# With a name that begins with BUG_, the search has to find an assertion that fails.
set -euo pipefail

model=$(realpath "$1")
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Compiling takes longer than most searches.
expects_bug=false optimize=-Og
for name; do
    [[ $name != BUG_* ]] || expects_bug=true optimize=-O0
done

spin "${@/#/-D}" -a "$model"
# Partial-order reduction is not sound with `provided`. End states are checked by the models themselves.
"${CC:-cc}" "$optimize" -w -DSAFETY -DNOREDUCE -DNOFAIR -DMEMLIM="${MEMORY_MB:-2048}" -o pan pan.c
./pan -E -n -m100000 -w21 >report || true

if $expects_bug; then
    grep 'assertion violated' report && exit
    echo "The planted bug was not found."
elif grep -q 'errors: 0' report && ! grep -qE 'too small|not completed' report; then
    grep "states, stored" report
    exit
elif [[ -f ${model##*/}.trail ]]; then
    spin "${@/#/-D}" -k "${model##*/}.trail" -t -p -g "$model"
fi
cat report
exit 1
