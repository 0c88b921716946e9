// The parts of three programs here. Each runs those of its tests that apply to this world, and
// returns how many failed. They are few programs because starting on a GPU takes seconds.
#pragma once

// test_optimizer
int run_step_tests(void);
int run_nonfinite_tests(void);
int run_wrapper_tests(void);
int run_resource_tests(void);
int run_mismatch_tests(void);
int run_set_up_refusal_tests(void);
int run_option_refusal_tests(void);
int run_step_refusal_tests(void);

// test_sharding
int run_unit_tests(void);
int run_unit_change_tests(void);
int run_micro_batch_tests(void);
int run_overlap_tests(void);
int run_reduced_tests(void);

// test_precision
int run_master_weight_tests(void);
int run_rounding_tests(void);
int run_state_format_tests(void);
int run_scaling_tests(void);
