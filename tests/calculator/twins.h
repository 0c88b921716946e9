// Runs a kernel on the device and its twin on the host, over the same tables.
#pragma once

#include "single/runtime/kernel.h"
#include "support/checks.h"

#include "prelude.h"

typedef struct twin_table {
    const char *name;
    void *data;
    int64_t bytes;
} twin_table;

typedef struct twin_launch {
    const char *what;
    kernel_request request;
    int64_t groups;
    twin_table tables[MAX_KERNEL_MEMORIES]; // They end with one that has no name.
    const void *parameters;
    size_t parameter_bytes;
} twin_launch;

// Asserts that both leave the same bits. The tables are left as the host's twin leaves them.
void assert_twins_agree(const twin_launch *launch);

// Processors differ in the sign of a NaN that they make, so that alone does not count.
bool same_word(u32 a, u32 b);

// From 0 to count - 1.
int random_below(uint64_t *state, int count);

#define PICK(state, ...)                                                                           \
    ((const double[]){__VA_ARGS__})[random_below(state, COUNT_OF(((const double[]){__VA_ARGS__})))]

// Positive, with all its digits, from 2^least up to 2^most.
double random_size(uint64_t *state, int least, int most);

// Any double, with the edges of the format and long runs of equal digits made likely.
double random_double(uint64_t *state);

// For free().
char *read_test_file(const char *name);

int run_arithmetic_tests(void);
int run_decide_tests(void);
int run_advance_tests(void);
int run_schedule_tests(void);
