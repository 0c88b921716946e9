#include "collective/suites.h"
#include "support/harness.h"

int main(void)
{
    harness_start();
    int failures = run_exchange_tests();
    failures += run_refusal_tests();
    failures += run_world_tests();
    return harness_finish(failures);
}
