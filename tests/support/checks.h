// Assertions on numbers and across ranks, and what a test needs to know about where it runs.
#pragma once

#include "support/harness.h"

// Unlike cmocka's own, it compares in double and fails on a NaN.
#define assert_near(got, expected, tolerance)                                                      \
    check_near(got, expected, tolerance, #got, __FILE__, __LINE__)

#define assert_refused(call, ...) assert_fails(call, INSTEP_ERROR_ARGUMENT, __VA_ARGS__)

// As assert_fails(), and the message is the same on every rank. Collective.
#define assert_all_fail(call, status, ...)                                                         \
    (assert_fails(call, status, __VA_ARGS__), assert_same_text_on_all_ranks(instep_error_message()))

void check_near(double got, double expected, double tolerance, const char *expression,
                const char *file, int line);

// Collective. It uses MPI directly, so as not to rest on what is being tested.
void assert_same_text_on_all_ranks(const char *text);

// Asserts that no world comes of these options, whose size it sets. Returns the status.
instep_status refused_world(instep_world_options options);

// Zeroed host memory, for free(). It is never null, even for no elements.
void *host_array(int64_t count, int64_t element_bytes);

instep_device_info test_device_info(void);
instep_device_statistics test_device_statistics(void);
instep_memory_statistics test_memory_statistics(void);
instep_world_info test_world_info(void);

// Whether ranks take turns on one GPU. Each wait for it then costs milliseconds, so tests draw
// fewer cases. Collective.
bool ranks_share_a_gpu(void);

// Whether pairs of ranks make several groups for hybrid sharding. Such runs are large, so they may
// leave out what smaller ones test.
bool ranks_can_form_groups(void);

// Whether a test may use hundreds of kernels. CUDA and OpenCL take over half a second for each.
bool kernels_come_cheap(void);
