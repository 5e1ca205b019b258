# shellcheck shell=bash
# What the tests of compatibility share.
# shellcheck source=tests/support/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../support/lib.sh"

# expect_same_fields RELEASED TODAYS: two files of JSON are equal, except that today's objects may have more fields.
expect_same_fields() {
    jq -en --slurpfile old "$1" --slurpfile new "$2" '
        def keeps($old):
            if type != ($old | type) then false
            elif type == "object" or type == "array" then
                . as $new | (type == "object" or length == ($old | length)) and
                    all($old | keys[]; . as $key | $new | has($key) and (.[$key] | keeps($old[$key])))
            else . == $old end;
        $old != [] and ($new | keeps($old))' >/dev/null ||
        fail "$2 has lost or changed something of $1: $(diff <(jq -S . "$1") <(jq -S . "$2"))"
}
