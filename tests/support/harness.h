// What the test programs share: a world on the backend that INSTEP_BACKEND names, and assertions.
#pragma once

#include <instep/instep.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// Set by harness_start().
extern instep_world *test_world;
extern instep_device *test_device;
extern int test_rank;
extern int test_ranks;

// Starts MPI and makes the world. If the backend or the transport is unavailable, the program is
// skipped. Only rank 0 prints progress.
void harness_start(void);

// The same, for a program whose one optional argument picks tests by name, as in "*stage 2".
void harness_start_with_pattern(int argc, char **argv);

// For tests that each need a process of their own: runs the one that the only argument names.
int harness_run_named(const struct CMUnitTest *tests, int count, int argc, char **argv);

// Ends the world and MPI, and returns the program's exit status.
int harness_finish(int failures);

// Ends the program as skipped. ctest sees a program as a whole, so do not use cmocka's skip().
__attribute__((noreturn)) void harness_skip(const char *reason);

bool harness_mpi_is_running(void);

#define assert_ok(call) harness_expect(call, INSTEP_OK, NULL, #call, __FILE__, __LINE__)

// The call gives `status`, and its message holds each of the strings that follow.
#define assert_fails(call, status, ...)                                                            \
    harness_expect(call, status, (const char *[]){__VA_ARGS__, NULL}, #call, __FILE__, __LINE__)

void harness_expect(instep_status got, instep_status expected, const char *const *words,
                    const char *call, const char *file, int line);

// New memory on test_device, holding a copy of `data`.
instep_memory memory_with(const void *data, int64_t bytes);

// A seeded generator that gives the same numbers on every machine.
uint64_t random_bits(uint64_t *state);

// Uniform in [-1, 1).
float random_float(uint64_t *state);
