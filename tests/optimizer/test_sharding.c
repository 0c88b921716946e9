// test_sharding [PATTERN]: units of weights, micro-batches by index, overlap, and reduced
// gradients.
#include "optimizer/suites.h"
#include "support/checks.h"

int main(int argc, char **argv)
{
    harness_start_with_pattern(argc, argv);
    int failures = run_micro_batch_tests() + run_reduced_tests();
    if (!ranks_can_form_groups()) {
        failures += run_unit_tests();
        failures += run_unit_change_tests();
    }
    failures += test_ranks > 1 ? run_overlap_tests() : 0;
    return harness_finish(failures);
}
