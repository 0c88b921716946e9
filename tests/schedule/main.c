// test_schedule [PATTERN] runs the tests whose names match PATTERN.
#include "schedule/suites.h"
#include "support/harness.h"

int main(int argc, char **argv)
{
    harness_start();
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    int failures = run_schedule_value_tests();
    failures += run_schedule_step_tests();
    failures += run_schedule_callback_tests();
    failures += test_ranks == 1 ? run_schedule_refusal_tests() : run_schedule_mismatch_tests();
    return harness_finish(failures);
}
