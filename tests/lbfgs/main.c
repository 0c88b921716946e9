// test_lbfgs [PATTERN] runs the tests whose names match PATTERN.
#include "lbfgs/suites.h"
#include "support/harness.h"

int main(int argc, char **argv)
{
    harness_start();
    if (argc > 1) {
        cmocka_set_test_filter(argv[1]);
    }
    int failures = run_iterate_tests();
    failures += run_state_tests();
    failures += run_closure_tests();
    failures += run_trouble_tests();
    return harness_finish(failures);
}
