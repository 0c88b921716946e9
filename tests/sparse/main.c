// test_sparse [PATTERN] runs the tests whose names match PATTERN, as in "*stage 2".
#include "sparse/suites.h"
#include "support/harness.h"

int main(int argc, char **argv)
{
    harness_start();
    if (argc > 1) {
        cmocka_set_test_filter(argv[1]);
    }
    return harness_finish(run_training_tests() + run_pytorch_tests() + run_step_tests() +
                          run_index_tests() + run_cost_tests() + run_refusal_tests());
}
