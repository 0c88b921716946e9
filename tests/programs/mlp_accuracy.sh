#!/usr/bin/env bash
# mlp_accuracy.sh RANKS TRANSPORT: with its defaults, train_mlp learns the real Fashion-MNIST.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

ranks=$1
data=${INSTEP_DATA:-/usr/share/datasets/fashion-mnist}
[[ -d $data ]] || skip "$data is missing; install dataset-fashion-mnist, or set INSTEP_DATA"

run "$ranks" --data "$data" --json
cat "$work/out"
expect_number test_accuracy 'x >= 0.86 && x < 0.92'
expect_field step 1500
expect_field ranks "$ranks"
expect_field backend "$INSTEP_BACKEND"
expect_field transport "$2"
expect_lines "$ranks" "^rank [0-9]+ of $ranks on .+: $INSTEP_BACKEND .+; transport $2; CPUs [0-9]"
expect_lines 1 '^test accuracy: .* of 10000 images$'

# Two fp32 moments for each parameter of 784-512-256-10.
unsharded=$((8 * (785 * 512 + 513 * 256 + 257 * 10)))
expect_near state_bytes_per_rank $((unsharded / ranks)) $((unsharded / ranks / 100))
expect_lines 1 "^optimizer state: $(field state_bytes_per_rank) bytes per rank, [0-9]+ unsharded$"
