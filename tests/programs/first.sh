#!/usr/bin/env bash
# first.sh RANKS...: every rank of the first program finds the mean of 1 to RANKS.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

for ranks; do
    run "$ranks"
    mean=$(awk "BEGIN { printf \"%.2f\", ($ranks + 1) / 2 }")
    expect_lines "$ranks" "^rank [0-9]+: w = $mean$"
done

INSTEP_BACKEND=abacus refused 1 1 'INSTEP_BACKEND is "abacus"'

lines=$(wc -l <"$(dirname "$0")/../../examples/first.c")
((lines <= 30)) || fail "first.c has $lines lines, and the manual promises 30"

shown=$(awk '/^```/ { inside = $0 == "```c"; next } inside' "$(dirname "$0")/../../README.md")
[[ $shown == "$(<"$(dirname "$0")/../../examples/first.c")" ]] || fail "the README's copy differs"
