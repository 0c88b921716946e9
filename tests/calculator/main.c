// WebGPU's doubles, and the kernels that use them, against the CPU's: bit for bit.
#include "calculator/twins.h"

int main(int argc, char **argv)
{
    harness_start_with_pattern(argc, argv);
    if (!test_device->backend->compiles_wgsl) {
        harness_skip("this backend has doubles of its own");
    }
    int failures = run_arithmetic_tests();
    failures += run_decide_tests();
    failures += run_advance_tests();
    failures += run_schedule_tests();
    return harness_finish(failures);
}
