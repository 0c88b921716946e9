#!/usr/bin/env bash
# test_run_ctest.sh SCRIPT
set -euo pipefail
script=$1
# shellcheck source=tests/layout/expect.sh
source "$(dirname -- "$0")/expect.sh"
unset INSTEP_REQUIRE INSTEP_REQUIRE_EXCEPT

cat >CTestTestfile.cmake <<'END'
add_test(good true)
add_test(bad false)
add_test(absent sh -c "echo 'skipped: no card'; exit 77")
set_tests_properties(good PROPERTIES LABELS "cpu;any")
set_tests_properties(absent PROPERTIES LABELS "cuda;any" SKIP_RETURN_CODE 77)
END

expect fails "1 passed, 1 failed, 1 skipped" "$script" .
expect passes "1 passed, 0 failed, 1 skipped" "$script" . -E bad
expect passes "1 no card" "$script" . -E bad
expect fails "No test passed" "$script" . -R absent
expect fails "No tests were found" "$script" . -R nothing

expect passes "1 passed" env INSTEP_REQUIRE=cpu "$script" . -E bad
expect fails "did not pass: absent" env INSTEP_REQUIRE="cpu cuda" "$script" . -E bad
expect fails "did not pass: absent" env INSTEP_REQUIRE=cuda "$script" . -R good
expect fails "there are none" env INSTEP_REQUIRE=opencl "$script" . -E bad
expect fails "did not pass: absent" env INSTEP_REQUIRE=any "$script" . -E bad
expect passes "1 skipped" env INSTEP_REQUIRE=any INSTEP_REQUIRE_EXCEPT=^abs "$script" . -E bad
