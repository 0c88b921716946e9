#!/usr/bin/env bash
# module.sh RANKS: runs the module's tests, with a folder for their checkpoints.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../programs/common.sh"

run "$1" "$work"
expect_lines 1 '^[0-9]+ checks passed$'
