#!/usr/bin/env bash
# gpt_pytorch.sh PYTHON_FOLDER OPTIONS...
# train_gpt's loss follows that of the same model in PyTorch.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/gpt_common.sh"

root=$(dirname "$0")/../..
skip_if_unable 1
"$root/tests/support/with_python.sh" "$1" "numpy safetensors torch" \
    "$root/benchmarks/compare_train_gpt.py" --bin "$(dirname "$PROGRAM")" --data "$text" "${@:2}"
