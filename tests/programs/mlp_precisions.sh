#!/usr/bin/env bash
# Each precision follows fp32 through a short run, in the memory that it promises.
# benchmarks/compare_precisions.py does the same at full length, on the real data.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

write_small_data
parameters=$((17 * 512 + 513 * 256 + 257 * 10))
short=(--data "$small" --json --batch 101)

# follows SIXTEENTHS ARGUMENTS...: the first is the state of one parameter, in 16ths of a byte.
hashes=()
follows() {
    run 1 "${short[@]}" --steps $((steps + skips)) "${@:2}"
    expect_near loss "$loss" 0.02
    expect_near state_bytes_per_rank $((parameters * $1 / 16)) $((parameters / 10))
    [[ ${hashes[*]} != *$(field weights_hash)* ]] || fail "${*:2} changed nothing"
    hashes+=("$(field weights_hash)")
}

steps=12 skips=0
run 1 "${short[@]}" --steps $steps
expect_number loss 'x > 0.5 && x < 1.8' # It has moved from log(10), and has not settled.
loss=$(field loss)
follows 128 --dtype fp32
follows 256 --dtype fp64
follows 160 --dtype bf16
follows 144 --dtype bf16 --master 24-bit
follows 128 --dtype bf16 --master none
follows 64 --state bf16
follows 34 --state 8-bit
follows 50 --dtype bf16 --master 24-bit --state 8-bit
follows 34 --dtype bf16 --master none --state 8-bit

# fp16 gradients overflow until the scale has come down, and those steps are lost.
run 1 "${short[@]}" --steps $((2 * steps)) --dtype fp16
skips=$(sed -n -E 's/^loss scale: [0-9]+, after ([0-9]+) skipped steps$/\1/p' "$work/out")
((skips > 0)) || fail "no gradient overflowed"
expect_lines 1 "^loss scale: $((65536 >> skips)),"
follows 192 --dtype fp16
follows 144 --dtype fp16 --master 24-bit
follows 128 --dtype fp16 --master none
