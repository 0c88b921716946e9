skip_if_unable 1
"$root/tests/support/with_python.sh" "$1" "numpy safetensors torch" \
    "$root/benchmarks/compare_train_gpt.py" --bin "$(dirname "$PROGRAM")" --data "$text" "${@:2}"
