// Each runs a group of tests, and returns how many failed.
#pragma once

int run_kernel_refusal_tests(void);
int run_kernel_tests(void);
int run_device_tests(void);
int run_buffer_tests(void);
int run_stream_tests(void);
int run_scheduler_tests(void);
int run_memory_tests(void);
int run_pool_tests(void);
int run_guard_tests(void);
int run_profiler_tests(void);
int run_tuner_tests(void);
int run_graph_tests(void);
