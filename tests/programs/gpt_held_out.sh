#!/usr/bin/env bash
# With its defaults, in bf16, train_gpt gets below 1.3 nats a byte on text that it has not seen.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/gpt_common.sh"

for optimizer in adamw muon; do
    run 1 --data "$text" --dtype bf16 --optimizer $optimizer --json
    tail -n 12 "$work/out"
    expect_number test_loss 'x < 1.3'
done
