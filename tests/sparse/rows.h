// Shorthand for tables and their gradients.
#pragma once

#include "optimizer/fixture.h"

// A gradient on the host.
typedef struct row_list {
    int64_t count;
    const int64_t *indexes;
    const double *values;
} row_list;

// At a rate of 0.1: a gradient of 1 takes a weight of 0 to -0.1, and then to -0.2.
instep_optimizer *sparse_optimizer(instep_optimizer_options options);

// Zeros in fp32, in group 0, held by the library.
instep_parameter table_of(const char *name, int64_t rows, int64_t width, int64_t gradient_rows);

// Reports it from memory that is then overwritten, as a framework may.
void report_list(instep_device *device, instep_optimizer *optimizer, int32_t table,
                 instep_dtype index_type, instep_dtype value_type, row_list gradient);

// On test_device, with `value` in every element.
void report_rows(instep_optimizer *optimizer, int32_t table, float value, const int64_t *indexes,
                 int64_t count);

#define REPORT_ROWS(optimizer, table, value, ...)                                                  \
    report_rows(optimizer, table, value, (const int64_t[]){__VA_ARGS__},                           \
                COUNT_OF(((const int64_t[]){__VA_ARGS__})))

// A new array, for free(). Collective.
double *doubles_of(instep_optimizer *optimizer, int32_t table, const char *state);

// The weights that this rank sees in one row are all `expected`, to five digits.
#define assert_row(optimizer, table, row, expected)                                                \
    check_row(optimizer, table, row, expected, __FILE__, __LINE__)

void check_row(instep_optimizer *optimizer, int32_t table, int64_t row, double expected,
               const char *file, int line);
