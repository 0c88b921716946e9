#pragma once

int run_iterate_tests(void);
int run_state_tests(void);
int run_closure_tests(void);
int run_trouble_tests(void);
