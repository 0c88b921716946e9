#!/usr/bin/env bash
# example.sh RANKS: the example finds the values that NIST certifies.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../programs/common.sh"

# expect_fit NAME B1 B2 SUM_OF_SQUARES
expect_fit() {
    expect_lines 1 "^$1 on $(((ranks + 1) / 2)) of $ranks ranks"
    awk -F '[ ,]+' -v name="$1" -v b1="$2" -v b2="$3" -v squares="$4" '
        function near(x, y, share) { return (x - y) ^ 2 < (share * y) ^ 2 }
        $1 == name { exit !(near($9, b1, 1e-7) && near($10, b2, 1e-7) && near($12, squares, 1e-9)) }
    ' "$work/out" || fail "$1 should have b = $2 $3, and squares $4"
}

ranks=$1
run "$ranks"
expect_lines 0 ^instep: err
expect_fit DanWood 7.6886226176e-01 3.8604055871e+00 4.3173084083e-03
expect_fit BoxBOD 2.1380940889 5.4723748542e-01 1.1680088766e-01 # With y in hundreds.
