#!/usr/bin/env bash
# Without a `stat`, one rank's error ends the whole job, with its message.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../programs/common.sh"

for ranks in 1 2; do
    status=0
    launch "$ranks" "$PROGRAM" >"$work/out" 2>"$work/err" || status=$?
    ((status == 1)) || fail "on $ranks ranks, the exit status is $status"
    expect_lines 1 '^instep: .*"adamz".*adamw' err
    expect_lines 1 '^before$'
    expect_lines 0 '^after$'
done
