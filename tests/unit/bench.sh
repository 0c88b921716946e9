#!/usr/bin/env bash
# bench.sh INSTEP_BENCH MPIRUN: each mode runs and counts the right bytes; state is really sharded.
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

# values KEY JSON: every number under that key, one a line.
values() {
    grep -o -E "\"$1\": [-+.e0-9]+" <<<"$2" | cut -d ' ' -f 2
}

# near KEY JSON NUMBER...: the key has just these values, each within 1%.
near() {
    local key=$1 found i=0
    mapfile -t found < <(values "$key" "$2")
    shift 2
    ((${#found[@]} == $#)) || { echo "$key is ${found[*]}, not $*"; exit 1; }
    for wanted; do
        ((found[i] * 100 >= wanted * 99 && found[i] * 100 <= wanted * 101)) ||
            { echo "$key is ${found[*]}, not $*"; exit 1; }
        i=$((i + 1))
    done
}

small=(--model 10m --recipe fp32 --bucket-size ' 2 mib')
bytes=$((10001920 * 4))

# Groups of two: each rank has half of the state, and of the gradients' sum.
held=$("$mpirun" -n 4 "$bench" --footprint "${small[@]}" --stage 3 --shard-ranks 2 --json)
near state "$held" "$bytes"
near gradients "$held" $((bytes / 2))

# At stage 3 the weights are gathered for both passes, and the gradients are reduced once.
scaled=$("$mpirun" -n 3 "$bench" --scaling "${small[@]}" --stage 3 --steps 1 --json)
near bytes_sent "$scaled" 0 $((3 * bytes / 2)) $((3 * bytes * 2 / 3))
expect "$scaled" '"ranks_share_a_gpu": false'
expect "$scaled" '"plan_flags": "--ranks 3 --bandwidth '

# At stage 2 each micro-batch is reduced, and the weights are gathered once.
hidden=$("$mpirun" -n 2 "$bench" --compare-overlap "${small[@]}" --stage 2 --micro-batches 2 \
    --reproducible --passes 20ms --steps 1 --json)
near bytes_sent "$hidden" $((3 * bytes / 2))
expect "$hidden" '"hidden_by_full": '
# Whatever the times, the ideal schedule hides neither everything nor less than nothing.
values hideable "$hidden" | awk '$1 < 0 || $1 >= 1 { print "hideable is " $1; exit 1 }'

# The files have just the weights and their names. Nothing is left, whatever the folder is called.
folder=$(mktemp -d --suffix ' [a]*')
saved=$("$mpirun" -n 2 "$bench" --checkpoint --folder "$folder" --model 2000x4096 --recipe sgd \
    --steps 1 --json)
rmdir "$folder"
near bytes "$saved" $((2000 * 4096 * 4 + 230000))
for key in save plain_write {cached,cold}_{load,reads} {first_,}stall plain_copy \
    step{,_while_writing}; do
    values "${key}_ms" "$saved" | awk '$1 > 0 { found = 1 } END { exit !found }' ||
        { echo "${key}_ms is not positive in: ${saved: -600}"; exit 1; }
done

refuses() {
    local message=$1 refusal
    shift
    refusal=$("$bench" "$@" 2>&1) && { echo "it took $*"; exit 1; }
    expect "$refusal" "$message"
}

refuses 'there is no --model "7b"' --model 7b
refuses '--bucket-size is "4 parsecs"' --bucket-size '4 parsecs'
refuses '--passes is "200"' --scaling --passes 200
refuses '--passes goes with' --passes 1s
refuses '--folder goes with' --folder .
refuses "cannot make a folder in $folder" --checkpoint --model 10m --folder "$folder"
refuses 'are different modes' --scaling --footprint
refuses 'one rank exchanges nothing' --compare-overlap
