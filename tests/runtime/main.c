// The runtime's conformance suite: the same host code, on the backend that INSTEP_BACKEND names.
#include "runtime/suites.h"
#include "support/harness.h"

int main(int argc, char **argv)
{
    harness_start_with_pattern(argc, argv);
    int failures = 0;
    failures += run_device_tests();
    failures += run_buffer_tests();
    failures += run_stream_tests();
    failures += run_scheduler_tests();
    failures += run_memory_tests();
    failures += run_pool_tests();
    failures += run_guard_tests();
    failures += run_kernel_tests();
    failures += run_kernel_refusal_tests();
    failures += run_profiler_tests();
    failures += run_tuner_tests();
    failures += run_graph_tests();
    return harness_finish(failures);
}
