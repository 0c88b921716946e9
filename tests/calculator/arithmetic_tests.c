// kernels/fp64.wgsl against the host's doubles.
#include "calculator/twins.h"

#include "base/text.h"

#include <float.h>
#include <stdlib.h>

enum { THREADS = 64, PAIRS = 1 << 16 };

static const char *const columns[] = {
    "a",           "b",          "a + b",        "a - b",
    "a * b",       "a / b",      "the root",     "the whole part",
    "the order",   "as a float", "from a float", "from a u64",
    "from an i32", "as a u64",
};

typedef struct row {
    double of[COUNT_OF(columns)];
} row;

static struct {
    kernel_code code;
    void *built;
    instep_memory memory;
    row *rows;
} bench = {.code = {.entry = "arithmetic", .threads = THREADS}};

static int build_kernel(void **state)
{
    (void)state;
    kernel_request request = {.threads = THREADS};
    FORMAT_TEXT(request.defines, "COLUMNS=%d", COUNT_OF(columns));
    char *source = read_test_file("arithmetic.wgsl");
    char *text = NULL;
    assert_ok(wgsl_text(&request, source, &text));
    bench.code.text = text;
    assert_ok(DEVICE_CALL(test_device, build, &bench.code, &bench.built));
    free(text);
    free(source);
    bench.rows = host_array(PAIRS, sizeof(row));
    assert_ok(device_allocate(test_device, PAIRS * sizeof(row), &bench.memory));
    return 0;
}

static int discard_kernel(void **state)
{
    (void)state;
    device_release(test_device, bench.memory);
    test_device->backend->discard(test_device, bench.built);
    free(bench.rows);
    return 0;
}

static row on_host(double a, double b)
{
    const u64 bits = double_bits(a);
    const u64 order = (a < b) + 2 * (a <= b) + 4 * (a == b);
    return (row){{a, b, a + b, a - b, a * b, a / b, sqrt(a), trunc(a), bits_double(order),
                  bits_double(float_bits((float)a)), bits_float((u32)(bits >> 32)), (double)bits,
                  (i32)bits, bits_double(fabs(a) < 0x1p64 ? (u64)fabs(a) : 0)}};
}

// Of the first `count` rows. Which NaN two NaNs give is the compiler's choice.
static void assert_rows_right(int count)
{
    const kernel_arguments arguments = {.memories = &bench.memory, .memory_count = 1};
    assert_ok(device_write(test_device, bench.rows, bench.memory));
    assert_ok(DEVICE_CALL(test_device, launch, &bench.code, bench.built,
                          (count + THREADS - 1) / THREADS, &arguments));
    assert_ok(device_read(test_device, bench.memory, bench.rows));
    for (const row *got = bench.rows; got < bench.rows + count; got++) {
        const row expected = on_host(got->of[0], got->of[1]);
        for (int i = 0; i < COUNT_OF(columns); i++) {
            if (double_bits(got->of[i]) != double_bits(expected.of[i]) &&
                !(isnan(got->of[i]) && isnan(expected.of[i]))) {
                fail_msg("a = %a, b = %a: %s is %a, and not %a", got->of[0], got->of[1], columns[i],
                         got->of[i], expected.of[i]);
            }
        }
    }
}

static void every_pair_of_edges_is_exact(void **state)
{
    (void)state;
    static const double edges[] = {
        0,
        DBL_TRUE_MIN * 3,
        DBL_MIN,
        DBL_MIN * 2,
        0x1p-537,
        0x1p-150,
        0x1.8p-149,
        FLT_MIN,
        0x1p-53,
        0.1,
        0.5,
        1,
        0x1.000001p0,
        0x1.000003p0,
        1.5,
        2,
        3,
        4,
        0x1p32,
        0x1p52,
        0x1p53,
        0x1p63,
        0x1p64,
        FLT_MAX,
        0x1.ffffffp127,
        0x1p512,
        0x1p970,
        0x1p1023,
        INFINITY,
        NAN,
    };
    double values[COUNT_OF(edges) * 6];
    for (int i = 0; i < COUNT_OF(values); i++) {
        const double edge = i % 2 ? -edges[i / 6] : edges[i / 6];
        values[i] = i % 3 == 0 ? edge : nextafter(edge, i % 3 == 1 ? INFINITY : -INFINITY);
    }
    enum { VALUES = COUNT_OF(values) };
    for (int i = 0; i < VALUES * VALUES; i++) {
        bench.rows[i] = (row){{values[i / VALUES], values[i % VALUES]}};
    }
    assert_rows_right(VALUES * VALUES);
}

static void random_pairs_are_exact(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < PAIRS; i++) {
            const double a = random_double(&seed);
            bench.rows[i] = (row){{a, random_double(&seed)}};
        }
        assert_rows_right(PAIRS);
    }
}

// Where a sum cancels, or a quotient or a root is all but exact, or all but half way.
static void the_hardest_roundings_are_exact(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (int i = 0; i < PAIRS; i++) {
        const double b = random_double(&seed);
        const double other = random_double(&seed);
        const double aims[] = {b, b * other, b * b, b * nextafter(b, 0),
                               fma(b, other, b * (nextafter(other, 0) - other) / 2)};
        const u64 near = double_bits(aims[i % COUNT_OF(aims)]) + random_below(&seed, 3) - 1;
        bench.rows[i] = (row){{bits_double(near), b}};
    }
    assert_rows_right(PAIRS);
}

int run_arithmetic_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pair_of_edges_is_exact),
        cmocka_unit_test(random_pairs_are_exact),
        cmocka_unit_test(the_hardest_roundings_are_exact),
    };
    return cmocka_run_group_tests(tests, build_kernel, discard_kernel);
}
