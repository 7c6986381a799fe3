#!/bin/sh
# Runs every file in tests/, each on an empty list.
cd "$(dirname "$0")" || exit 2
JOT_FILE=$(mktemp "${TMPDIR:-/tmp}/jot.XXXXXX") || exit 2
export JOT_FILE
trap 'rm -f "$JOT_FILE"' EXIT
passed=0
failed=0

jot() { sh jot.sh "$@" 2>&1; }

# expect NAME EXPECTED ACTUAL
expect() {
    if [ "$2" = "$3" ]; then
        passed=$((passed + 1))
        echo "ok    $1"
    else
        failed=$((failed + 1))
        printf 'FAIL  %s\n      expected: %s\n      actual:   %s\n' "$1" "$2" "$3"
    fi
}

for file in tests/*.sh; do
    : >"$JOT_FILE"
    . "./$file"
done
echo "$passed passed, $failed failed"
[ "$failed" -eq 0 ]
