// The parts of test_balance. Each returns its number of failures.
#pragma once

int run_route_tests(void);
int run_resume_tests(void);
int run_memory_tests(void);
int run_speed_tests(void);
