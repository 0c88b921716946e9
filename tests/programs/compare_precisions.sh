#!/usr/bin/env bash
# benchmarks/compare_precisions.py passes train_mlp its flags, and fails when it should.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

command -v python3 >/dev/null || skip "python3 is missing"
write_small_data

compare() {
    "$(dirname "$0")/../../benchmarks/compare_precisions.py" "$@" >"$work/out" 2>"$work/err"
}

# Its fp16 runs without a master lose LOSS of their accuracy on seed 2.
cat >"$work/stand-in" <<'END'
#!/usr/bin/env bash
[[ $* == *fp16*none*seed=2* ]] || LOSS=0
echo "{\"test_accuracy\": 0.$((880 - LOSS))}"
END
chmod +x "$work/stand-in"

LOSS=14 compare --program "$work/stand-in" || fail "a mean that is 0.47 points lower failed"
expect_lines 1 '^\| fp16 \| none \| full \| 88.00, 86.60, 88.00 \| 87.53 \| -0.47 \|$'
! LOSS=16 compare --program "$work/stand-in" || fail "a mean that is 0.53 points lower passed"
expect_lines 1 'too far'

run 1 --data "$small" --steps 1 # It skips where train_mlp cannot run.
! compare --program "$PROGRAM" --data "$small" --steps ten --jobs 1 || fail "a failed run passed"
expect_lines 1 '^train_mlp did not run' err
