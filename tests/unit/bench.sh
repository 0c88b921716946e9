#!/usr/bin/env bash
# bench.sh INSTEP_BENCH MPIRUN: the benchmark counts the right bytes, and state is really sharded.
set -euo pipefail
bench=$1 mpirun=$2

expect() {
    [[ $1 == *"$2"* ]] || { echo "\"$2\" is not in: ${1: -600}"; exit 1; }
}

timed=$("$bench" --model 2000x4096 --recipe FP32 --recipe fp32-clip --steps 2 --json)
expect "$timed" "\"bytes_moved\": $((2000 * 4096 * 28))"
expect "$timed" "\"bytes_moved\": $((2000 * 4096 * 32))"

# moves RECIPE BYTES HELD: for one parameter. What is held includes a little for the tables.
moves() {
    local pattern="^2000x4096 +$1 .* moves +$2 bytes and holds +$3"
    grep -q -E "$pattern" <<<"$timed" || { echo "\"$pattern\" is not in: $timed"; exit 1; }
}

timed=$("$bench" --model 2000x4096 --memory library --family precision --recipe lamb --recipe lars \
    --recipe sgd --recipe ranger --recipe adamw-ema --recipe muon --steps 1 2>&1)
moves sgd 12.00 '8\.[0-4]'
moves ranger 29.33 '20\.[0-4]'
moves adamw-ema 36.00 '20\.[0-4]'
moves lamb 40.00 '16\.[0-4]'
moves lars 28.00 '12\.[0-4]'
moves fp64 56.00 '32\.[0-4]'
moves fp16-scaled 30.00 '16\.[0-4]'
moves bf16-state 20.00 '10\.[0-4]'
moves bf16-no-master 24.00 '12\.[0-4]'
moves bf16-8bit 14.25 '7\.[1-4]'
moves bf16-smallest 12.25 '6\.[1-4]'
expect "$timed" 'muon on 2000x4096 is left out'

# GPT-2 has 124,439,808 parameters, and AdamW two floats for each.
held=$("$mpirun" -n 2 "$bench" --footprint --stage 2 --model 124m --recipe fp32 --json)
expect "$held" "\"unsharded_state\": $((124439808 * 8))"
[[ $held =~ \"state\":\ ([0-9]+) ]]
((BASH_REMATCH[1] * 100 < 124439808 * 4 * 101))

refusal=$("$bench" --model 7b 2>&1) && exit 1
expect "$refusal" 'there is no --model "7b"'
