#!/usr/bin/env bash
# With INSTEP_SINGLE_GPU, each process of the same binary trains alone.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

write_small_data
export INSTEP_SINGLE_GPU=1
unset INSTEP_LOG

run 1 --data "$small" --steps 5 --json
expect_field ranks 1
expect_field transport self
expect_lines 0 . err
hash=$(field weights_hash)

run 2 --data "$small" --steps 5 --json
expect_lines 2 '^rank 0 of 1 '
expect_lines 2 "\"weights_hash\": \"$hash\", \"ranks\": 1,"
expect_lines 1 . err
expect_lines 1 INSTEP_SINGLE_GPU err
