# For tests of scripts: a scratch folder to work in, and an assertion. Source it.
# shellcheck shell=bash

scratch=$(mktemp --directory --suffix=' with spaces')
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit

# expect passes|fails TEXT COMMAND...: the command does that, and prints the text.
expect() {
    local output outcome=passes
    output=$("${@:3}" 2>&1) || outcome=fails
    if [[ $outcome != "$1" || $output != *"$2"* ]]; then
        printf 'line %d: expected: it %s with "%s"; got: it %s with\n%s\n' \
            "${BASH_LINENO[0]}" "$1" "$2" "$outcome" "$output"
        exit 1
    fi
}
