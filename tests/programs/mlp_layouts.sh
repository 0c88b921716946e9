#!/usr/bin/env bash
# However a batch is divided, train_mlp takes the same steps.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

write_small_data

# SGD, because Adam would hide a wrong scale of the gradient. The run crosses several epochs.
sgd=(--data "$small" --json --optimizer sgd --lr 0.3 --steps 15 --batch 23)
run 1 "${sgd[@]}"
expect_number loss 'x > 0.5 && x < 2' # It has moved from log(10), and has not settled.
loss=$(field loss)
accuracy=$(field test_accuracy)
hash=$(field weights_hash)
[[ $hash =~ ^[0-9a-f]{16}$ ]] || fail "weights_hash is \"$hash\""
expect_field resumed_from 0

# agrees RANKS ARGUMENTS...
agrees() {
    run "$1" "${sgd[@]}" "${@:2}"
    expect_near loss "$loss" 1e-4
    expect_near test_accuracy "$accuracy" 0.02
}
agrees 1 --micro-batch 5 --reproducible
agrees 3 --stage 1 --micro-batch 4
agrees 4 --stage 3 --shard-ranks 2 --micro-batch 3

run 1 "${sgd[@]}" --seed 2
[[ $(field weights_hash) != "$hash" ]] || fail "another seed gave the same weights"

run 3 "${sgd[@]}" --dtype bf16 --stage 2 --micro-batch 3
expect_near loss "$loss" 0.01
expect_number loss "x != $loss"

# More ranks than samples.
run 1 "${sgd[@]}" --batch 2 --lr 0.05
loss=$(field loss)
accuracy=$(field test_accuracy)
agrees 3 --batch 2 --lr 0.05 --stage 3

# AdamW's state is whole at stage 0, and else halved. A rank sends half of the gradient, and half of
# the new weights or, at stage 0, of the sum.
adamw=(--data "$small" --json --steps 10 --batch 23)
weights=$((4 * (17 * 512 + 513 * 256 + 257 * 10)))
run 1 "${adamw[@]}"
loss=$(field loss)
expect_field bytes_sent_per_step 0
for stage in 0 2; do
    run 2 "${adamw[@]}" --stage $stage
    expect_near loss "$loss" 1e-3
    expect_near state_bytes_per_rank $((stage ? weights : 2 * weights)) $((weights / 25))
    expect_near bytes_sent_per_step $weights $((weights / 10))
    expect_number seconds_per_step 'x > 0'
done
