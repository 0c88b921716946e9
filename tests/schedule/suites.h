// Each returns how many of its tests failed.
#pragma once

int run_schedule_value_tests(void);
int run_schedule_step_tests(void);
int run_schedule_callback_tests(void);
int run_schedule_refusal_tests(void);
int run_schedule_mismatch_tests(void);
