#!/usr/bin/env bash
# train_mlp learns by every rule that suits it, at that rule's default rate; and it follows
# --ema and --schedule.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

write_small_data
short=(--data "$small" --json --steps 25 --batch 40)

for rule in sgd adam adamw rmsprop adagrad adadelta adamax nadam radam rprop asgd adafactor \
    lion lamb lars adabound ademamix adamw_schedulefree ranger; do
    run 1 "${short[@]}" --optimizer $rule
    expect_number loss 'x < 2.25' # From log(10), which is 2.30.
done

# Muon has one moment for each hidden matrix, and AdamW two for the rest.
run 1 "${short[@]}" --optimizer muon --steps 8
expect_number loss 'x < 2.25'
expect_near state_bytes_per_rank $((4 * (16 * 512 + 512 * 256) + 8 * (512 + 256 + 257 * 10))) 5000

# An average changes what is tested, and not what is trained. This one has hardly left the start.
run 1 "${short[@]}"
expect_number test_accuracy 'x > 0.8'
hash=$(field weights_hash)
run 1 "${short[@]}" --ema 0.9999
expect_number test_accuracy 'x < 0.6'
expect_field weights_hash "$hash"

# A schedule takes the place of the slow decay. After these 5 steps, its rate is 0.
run 1 "${short[@]}" --schedule 'polynomial(5)' --steps 5
hash=$(field weights_hash)
run 1 "${short[@]}" --schedule 'polynomial(5)' --steps 8
expect_field weights_hash "$hash"
run 1 "${short[@]}" --schedule 'polynomial(5)' --steps 4
[[ $(field weights_hash) != "$hash" ]] || fail "the schedule ended early"
