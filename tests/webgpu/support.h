// What the tests of the WebGPU backend's insides share.
#pragma once

#include "single/backend/webgpu/webgpu.h"
#include "single/runtime/kernel.h"
#include "support/checks.h"

// These make and end test_device. Opening is slow, so a group shares one where it can.
int open_device(void **state);
int close_device(void **state);

// Builds the function `run` of `source`, for groups of one thread. `*built` is to be discarded.
instep_status build_source(const char *source, void **built);
instep_status launch_built(void *built, int64_t groups, const kernel_arguments *arguments);

// Bytes that depend on their place. Free them.
uint8_t *patterned_bytes(int64_t count);
void assert_holds(instep_memory memory, const void *expected);

// Each runs a group of tests, and returns how many failed.
int run_launch_tests(void);
int run_queue_tests(void);
int run_error_tests(void);
