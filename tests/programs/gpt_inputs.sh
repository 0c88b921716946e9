#!/usr/bin/env bash
# train_gpt's files and sizes.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/gpt_common.sh"
readonly argument_error=1 file_error=6

run 1 --help
expect_lines 4 '^  --(layers|width|heads|context) N '
refused 1 $argument_error '--data is missing'
refused 1 $argument_error '--layers is "1000"; it accepts' "${tiny[@]}" --layers 1000
refused 1 $argument_error '--width must be --heads times' "${tiny[@]}" --heads 3
refused 1 $argument_error 'an even number up to 256' "${tiny[@]}" --width 516
refused 1 $argument_error '--dtype is "fp64"; it accepts fp32, bf16 or' "${tiny[@]}" --dtype fp64
refused 1 $file_error "cannot open $work/none" "${tiny[@]}" --data "$work/none"
refused 1 $file_error "cannot read $work: Is a directory" "${tiny[@]}" --data "$work"
head -c 33 "$text" >"$work/short"
refused 1 $file_error 'has 33 bytes; .* takes 34' "${tiny[@]}" --data "$work/short"

# The shortest text that will do. The untrained model's sample is any bytes, yet prints as UTF-8.
printf 'Größe\r\n\0\377%.0s' 1 2 3 4 | head -c 34 >"$work/short"
run 1 "${tiny[@]}" --data "$work/short" --steps 2 --dtype fp16 --checkpoint-dir "$work/saves"
iconv -f UTF-8 -t UTF-8 "$work/out" >/dev/null || fail "the output is not UTF-8"
hash=$(field weights_hash)
refused 1 $argument_error '--heads is 4, but .* saved with 2' "${tiny[@]}" --data "$work/short" \
    --dtype fp16 --checkpoint-dir "$work/saves" --heads 4

run 1 "${tiny[@]}" --data <(gzip <"$work/short") --steps 2 --dtype fp16
expect_field weights_hash "$hash"
