// test_precision [PATTERN]: the formats of weights, gradients and state, and the loss scale.
#include "optimizer/suites.h"
#include "support/harness.h"

int main(int argc, char **argv)
{
    harness_start_with_pattern(argc, argv);
    int failures = run_master_weight_tests();
    failures += run_rounding_tests();
    failures += run_state_format_tests();
    failures += run_scaling_tests();
    return harness_finish(failures);
}
