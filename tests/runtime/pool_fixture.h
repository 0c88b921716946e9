// What the tests of the pool and of the guard share: a device of their own, whose pool is empty and
// has the default options at the start of each test.
#pragma once

#include "support/checks.h"

#define KIB (INT64_C(1) << 10)
#define MIB (INT64_C(1) << 20)

#define POOL_TEST(test) cmocka_unit_test_teardown(test, pool_empty)
#define SET_OPTIONS(...) set_options((instep_memory_options){__VA_ARGS__})

extern instep_device *pool_device;

instep_device *open_like_test_device(bool poisons);

// For cmocka. The device does not poison its memory, as that would close the pool's fastest path.
int pool_open_device(void **state);
int pool_close_device(void **state);

// Asserts that the test has freed all, and that a trim then leaves nothing.
int pool_empty(void **state);

// Sets the size. A refusal is returned.
instep_status set_options(instep_memory_options options);

instep_memory_statistics pool_now(void);
instep_memory take(instep_stream *stream, int64_t bytes);
void give(instep_stream *stream, instep_memory memory);
bool same_start(instep_memory a, instep_memory b);
