#!/usr/bin/env bash
# What train_mlp does with a checkpoint, and with options that differ from the checkpoint's.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
readonly argument_error=1 file_error=6

write_small_data
folder="$work/new/my saves"
plain=(--data "$small" --batch 10 --micro-batch 4 --reproducible --json)
saving=("${plain[@]}" --checkpoint-dir "$folder")

outcome() {
    echo "$(field step) $(field weights_hash) $(field loss) $(field test_accuracy)"
}

# expect_outcome OUTCOME RESUMED_FROM
expect_outcome() {
    [[ $(outcome) == "$1" ]] || fail "the outcome is $(outcome), not $1"
    expect_field resumed_from "$2"
}

expect_saves() {
    local found
    found=$(cd "$folder" && echo save-* | sed -E 's/save-[0-9]+-step-//g')
    [[ $found == "$1" ]] || fail "the folder has the steps $found, not $1"
}

# The second part crosses the end of an epoch.
run 1 "${plain[@]}" --steps 12
unbroken=$(outcome)
run 2 "${saving[@]}" --steps 7 --save-every 2 --stage 3 --keep ALL
expect_field resumed_from 0
expect_saves '2 4 6 7'
run 3 "${saving[@]}" --steps 12 --save-every 2 --async-save --keep 2 --check-every 1 --health
expect_outcome "$unbroken" 7
expect_saves '10 12'
expect_lines 0 '^note'
expect_lines 2 '^  gradient norm [0-9].*, loss scale 1, 0 skipped'
expect_lines 2 '^  slowest: rank [0-2] on '

export INSTEP_SINGLE_GPU=1 # It starts faster.

run 1 "${saving[@]}" --steps 12
expect_outcome "$unbroken" 12
expect_lines 0 '^(step|sav)'

refused 1 $argument_error '--steps is 11 .* has taken 12' "${saving[@]}" --steps 11
refused 1 $argument_error '--seed is 2, .* saved with 1\.' "${saving[@]}" --seed 2
refused 1 $argument_error '--batch is 11, .* saved with 10\.' "${saving[@]}" --batch 11
refused 1 $argument_error 'adamw.*sgd|sgd.*adamw' "${saving[@]}" --optimizer sgd
refused 1 $argument_error 'bf16' "${saving[@]}" --dtype bf16
cp -r "$small" "$work/other"
bytes 9 | dd of="$work/other/train-labels-idx1-ubyte" bs=1 seek=8 conv=notrunc status=none
refused 1 $argument_error '--data is .* saved with' "${saving[@]}" --data "$work/other"
refused 1 $argument_error '--save-every needs --checkpoint-dir' --save-every 5
refused 1 $argument_error '--checkpoint-dir is empty' --checkpoint-dir ''
refused 1 $argument_error '--keep is "0"' "${saving[@]}" --keep 0
expect_saves '10 12'

# A new rate or schedule takes effect: each of these holds the weights still.
read -r _ hash _ <<<"$unbroken"
run 1 "${saving[@]}" --steps 13 --lr 0
expect_lines 1 '^note: --lr was 0.001, and is 0'
expect_field weights_hash "$hash"
run 1 "${saving[@]}" --steps 14 --schedule 'constant(0, 100)'
expect_lines 1 '^note: --schedule was null, and is "constant'
expect_field weights_hash "$hash"
run 1 "${saving[@]}" --steps 15
[[ $(field weights_hash) != "$hash" ]] || fail "the schedule was not removed"

for shard in "$folder"/save-*/shard-*; do
    truncate -s -1 "$shard"
done
refused 1 $file_error "$folder" "${saving[@]}" --steps 16

# resumes_exactly STOP STEPS OPTIONS...
resumes_exactly() {
    rm -r "$folder"
    run 1 "${plain[@]}" --steps "$2" "${@:3}"
    unbroken=$(outcome)
    run 1 "${saving[@]}" --steps "$1" "${@:3}"
    run 1 "${saving[@]}" --steps "$2" "${@:3}"
    expect_outcome "$unbroken" "$1"
}

resumes_exactly 8 12 --dtype fp16 --master 24-bit --state 8-bit --ema 0.5
resumes_exactly 2 4 --optimizer muon --schedule 'warmup(3) then cosine(5)'
# The plateau hears of steps 1 and 100, and no loss is half of the first.
resumes_exactly 50 103 --lr 1e-5 --schedule 'plateau(patience=0, threshold=0.5)'
