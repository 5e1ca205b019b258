#!/usr/bin/env bash
# Prints all that a compiled program takes for granted about libtpool, a fact a line.
#
#     describe_abi.sh HEADER LIBRARY
set -euo pipefail
export LC_ALL=C
header=$1 library=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

objdump -p "$library" | awk '$1 == "SONAME" { print "soname", $2 }'
nm --dynamic --defined-only "$library" | awk '$2 != "A" { print "symbol", $3 }' | sort

# Clang lists the declarations, and a program made from that list measures them.
{
    echo '#include <stdio.h>'
    echo 'int main(void) {'
    clang -fsyntax-only -Xclang -ast-dump=json -x c "$header" | jq -r -f "$(dirname "$0")/describe_abi.jq"
    clang -dM -E -x c "$header" | sed -En 's/^#define (TP_\w+) .*/printf("constant \1 = %lld\\n", (long long)\1);/p'
    echo '}'
} >"$work/measure.c"
clang -include "$header" "$work/measure.c" -o "$work/measure"
"$work/measure" | sort --version-sort
