#include "health/suites.h"
#include "support/harness.h"

int main(int argc, char **argv)
{
    harness_start_with_pattern(argc, argv);
    return harness_finish(run_skip_tests() + run_timing_tests() + run_replica_tests());
}
