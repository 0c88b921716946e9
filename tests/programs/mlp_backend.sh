#!/usr/bin/env bash
# mlp_backend.sh [RANKS]: a short run on INSTEP_BACKEND follows the same run on the CPU. So do runs
# in the 16-bit types, if it is given RANKS for them.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

write_small_data
short=(--data "$small" --json --optimizer sgd --lr 0.3 --steps 15 --batch 23)

run 1 "${short[@]}"
expect_field backend "$INSTEP_BACKEND"
loss=$(field loss)
accuracy=$(field test_accuracy)

if (($# > 0)); then
    run "$1" "${short[@]}" --dtype bf16 --stage 2 --micro-batch 5
    expect_near loss "$loss" 0.01

    run "$1" "${short[@]}" --dtype fp16 --steps 30
    expect_lines 1 '^loss scale: [0-9]+, after [1-9][0-9]? skipped steps$'
    expect_number loss "x < $loss"
fi

INSTEP_BACKEND=cpu INSTEP_TRANSPORT=auto run 1 "${short[@]}"
expect_near loss "$loss" 1e-4
expect_near test_accuracy "$accuracy" 0.02
