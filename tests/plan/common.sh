# shellcheck shell=bash
# For the tests of `instep plan`, which run in a new folder. INSTEP names the program.
set -euo pipefail

folder=$(mktemp -d)
trap 'rm -r -- "$folder"' EXIT
cd -- "$folder"

fail() {
    echo "line ${BASH_LINENO[-2]}: $*" >&2
    exit 1
}

# plan ARGUMENTS...: sets `output`.
plan() {
    output=$("$INSTEP" plan "$@") || fail "instep plan $* failed"
}

# has TEXT...: each is in the output.
has() {
    local text
    for text; do
        [[ $output == *"$text"* ]] || fail "'$text' is not in: $output"
    done
}

# counts PARAMETERS TENSORS ARGUMENTS...
counts() {
    plan "${@:3}" --json
    has "{\"parameters\": $1," "\"tensors\": $2,"
}

# refused STATUS TEXT ARGUMENTS...: the text is on stderr, and nothing is on stdout.
refused() {
    local status=0
    output=$("$INSTEP" plan "${@:3}" 2>&1 >stdout) || status=$?
    ((status == $1)) || fail "instep plan ${*:3} ended with $status, not $1: $output"
    [[ ! -s stdout ]] || fail "instep plan ${*:3} printed a result"
    has "$2"
}
