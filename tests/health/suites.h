// Each runs a group of tests, and returns how many failed.
#pragma once

int run_skip_tests(void);
int run_timing_tests(void);
int run_replica_tests(void);
