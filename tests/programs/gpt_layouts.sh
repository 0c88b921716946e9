#!/usr/bin/env bash
# train_gpt --reproducible gives the same bits under other layouts, across a resume and a signal.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/gpt_common.sh"
readonly preempted=75

# Five micro-batches, which neither rank count divides.
short=("${tiny[@]}" --reproducible --batch 9 --micro-batch 2 --schedule 'constant(1)')
folder="$work/my saves"

# The sample, and the figures.
outcome() {
    sed -n '/^a sample:/,/^held-out loss/p' "$work/out"
    echo "$(field weights_hash) $(field loss) $(field test_loss)"
}

expect_outcome() {
    [[ $(outcome) == "$1" ]] || fail "the outcome is not $1"
}

run 1 "${short[@]}" --steps 4 --dtype bf16 --optimizer muon
expect_lines 1 '^a sample:'
expect_number test_loss 'x < 5.5' # A blind guess loses 5.55.
expected=$(outcome)
run 3 "${short[@]}" --steps 2 --dtype bf16 --optimizer muon --stage 2 --overlap full \
    --bucket-size 4K --checkpoint-dir "$folder"
run 2 "${short[@]}" --steps 4 --dtype bf16 --optimizer muon --stage 3 --checkpoint-dir "$folder"
expect_field resumed_from 2
expect_outcome "$expected"

rm -r "$folder"
: >"$work/out"
"$PROGRAM" "${short[@]}" --steps 1000000000 --stage 0 --checkpoint-dir "$folder" >"$work/out" &
await has_line '^step'
kill -USR1 $!
status=0
wait $! || status=$?
((status == preempted)) || fail "the exit status is $status, not $preempted"
steps=$(($(field step) + 2))
run 1 "${short[@]}" --steps $steps --checkpoint-dir "$folder"
expect_field resumed_from $((steps - 2))
expected=$(outcome)
run 1 "${short[@]}" --steps $steps
expect_outcome "$expected"
