#!/usr/bin/env bash
# A run moves from 4 ranks to 3 with an unbroken run's bits, and its result opens on the CPU.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

write_small_data
plain=(--data "$small" --batch 16 --micro-batch 4 --reproducible --json)
saving=("${plain[@]}" --checkpoint-dir "$work/saves")

INSTEP_TRANSPORT='' run 1 "${plain[@]}" --steps 6
hash=$(field weights_hash)

run 4 "${saving[@]}" --steps 3 --stage 2 --save-every 2 --async-save
expect_field transport "$INSTEP_TRANSPORT"
run 3 "${saving[@]}" --steps 6 --stage 3 --check-every 2 --health
expect_field transport "$INSTEP_TRANSPORT"
expect_field resumed_from 3
expect_field weights_hash "$hash"
tail -n 1 "$work/out"

INSTEP_BACKEND=cpu INSTEP_TRANSPORT='' run 1 "${saving[@]}" --steps 6
expect_field backend cpu
expect_field resumed_from 6
expect_field weights_hash "$hash"
tail -n 1 "$work/out"
