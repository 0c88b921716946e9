// test_scenarios [PATTERN]: whole runs, against the reference and against each other.
#include "optimizer/suites.h"
#include "support/harness.h"

int main(int argc, char **argv)
{
    harness_start_with_pattern(argc, argv);
    int failures = run_every_rule_tests();
    failures += run_scenario_tests();
    failures += run_same_bits_tests();
    return harness_finish(failures);
}
