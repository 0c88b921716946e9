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

# GPT-2 has 124,439,808 parameters, and AdamW two floats for each.
held=$("$mpirun" -n 2 "$bench" --footprint --stage 2 --model 124m --recipe fp32 --json)
expect "$held" "\"unsharded_state\": $((124439808 * 8))"
[[ $held =~ \"state\":\ ([0-9]+) ]]
((BASH_REMATCH[1] * 100 < 124439808 * 4 * 101))

refusal=$("$bench" --model 7b 2>&1) && exit 1
expect "$refusal" 'there is no --model "7b"'
