// The parts of test_optimizer. Each runs those of its tests that apply to this world, and returns
// how many failed. They are one program because starting on a GPU takes seconds.
#pragma once

int run_scenario_tests(void);
int run_same_bits_tests(void);
int run_step_tests(void);
int run_nonfinite_tests(void);
int run_master_weight_tests(void);
int run_resource_tests(void);
int run_mismatch_tests(void);
int run_set_up_refusal_tests(void);
int run_step_refusal_tests(void);
