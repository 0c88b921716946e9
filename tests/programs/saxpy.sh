#!/usr/bin/env bash
# The runtime's first program, and the manual's copy of it.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

run 1
expect_lines 1 '^2 4 6$'
INSTEP_DEVICE=abacus refused 1 1 '"abacus", which names no device'

root=$(dirname "$0")/../..
shown=$(awk '/^```/ { if (inside) exit; inside = $0 == "```c"; next } inside' "$root/docs/runtime.md")
[[ $shown == "$(<"$root/examples/runtime/saxpy.c")" ]] || fail "the manual's copy differs"
