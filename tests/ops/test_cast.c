// Casts among the floating-point types, against rounding by the definition of each.
#include "ops/tensors.h"

#include <math.h>

typedef struct format {
    instep_dtype dtype;
    int digits;         // Of the significand, with the hidden one.
    int least_exponent; // The smallest normal number is 2 to this power.
} format;

static const format formats[] = {
    {INSTEP_FP64, 53, -1022},
    {INSTEP_FP32, 24, -126},
    {INSTEP_BF16, 8, -126},
    {INSTEP_FP16, 11, -14},
};

static double round_to(const format *type, double value)
{
    if (!isfinite(value) || value == 0) {
        return value;
    }
    const int last_place = (int)fmax(ilogb(value), type->least_exponent) - type->digits + 1;
    const double rounded = ldexp(nearbyint(ldexp(value, -last_place)), last_place);
    return logb(rounded) > 1 - type->least_exponent ? value * INFINITY : rounded;
}

static double decode_half(const format *type, uint16_t bits)
{
    const int unit = 1 << (type->digits - 1);
    const int fraction = bits % unit;
    const int field = (bits & 0x7fff) / unit;
    const int last_place = type->least_exponent - type->digits + 1;
    const double sign = bits & 0x8000 ? -1 : 1;
    if (field == 0x7fff / unit) {
        return fraction ? NAN : sign * INFINITY;
    }
    return sign *
           (field ? ldexp(unit + fraction, last_place + field - 1) : ldexp(fraction, last_place));
}

static double element_of(const format *type, const test_tensor *held, int64_t i)
{
    switch (type->dtype) {
    case INSTEP_FP64:
        return held->fp64[i];
    case INSTEP_FP32:
        return held->fp32[i];
    default:
        return decode_half(type, held->half[i]);
    }
}

// Casts `input`, whose host copy is up to date, and checks the result.
static test_tensor cast_and_check(const format *source, const test_tensor *input,
                                  const format *target)
{
    const test_tensor output = tensor_with(target->dtype, SHAPE(input->count), NULL);
    assert_ok(instep_copy(test_device, &input->tensor, &output.tensor));
    pull(&output);
    for (int64_t i = 0; i < input->count; i++) {
        const double value = element_of(source, input, i);
        const double expected = round_to(target, value);
        const double found = element_of(target, &output, i);
        if (isnan(expected) ? !isnan(found)
                            : found != expected || !signbit(found) != !signbit(expected)) {
            fail_msg("%a in %s became %a in %s, not %a", value, instep_dtype_name(source->dtype),
                     found, instep_dtype_name(target->dtype), expected);
        }
    }
    return output;
}

// The values go from fp64 to each type, and from there to each type.
static void check_every_cast(int64_t count, const double *values, bool skewed)
{
    for (const format *source = formats; source < formats + COUNT_OF(formats); source++) {
        case_begin(6 * count, skewed);
        const test_tensor wide = tensor_with(INSTEP_FP64, SHAPE(count), values);
        const test_tensor input = cast_and_check(&formats[0], &wide, source);
        assert_ok(instep_copy(test_device, &input.tensor, &input.tensor));
        for (const format *target = formats; target < formats + COUNT_OF(formats); target++) {
            cast_and_check(source, &input, target);
        }
        case_end();
    }
}

static void every_cast_rounds_to_nearest(void **state)
{
    (void)state;
    // Around a group of threads and a group of elements; the last needs several CPU threads.
    enum { MOST = 70001 };
    const int64_t counts[] = {0, 1, 7, 255, 256, 257, 1023, 1024, 1025, MOST};
    static double values[MOST];
    uint64_t random_state = 1;
    for (int i = 0; i < MOST; i++) {
        values[i] = ldexp(random_float(&random_state) / 3.0, i % 47 - 27);
    }
    for (int i = 0; i < 2 * COUNT_OF(counts); i++) {
        check_every_cast(counts[i / 2], values, i % 2);
    }
}

// A value just off a 16-bit tie would land on it, if it were rounded to fp32 first.
static void ties_and_their_neighbours_are_rounded_once(void **state)
{
    (void)state;
    const double edges[] = {
        1 + 0x1p-8,  1 + 0x3p-8,  0x1p-134, 0x3p-134, 0x1.ffp127,     // Of bf16.
        1 + 0x1p-11, 1 + 0x3p-11, 0x1p-25,  0x3p-25,  65520,          // Of fp16.
        1 + 0x1p-24, 1 + 0x3p-24, 0x1p-150, 0x3p-150, 0x1.ffffffp127, // Of fp32.
        0,           1e-300,      1e300,    INFINITY, NAN,
    };
    double values[6 * COUNT_OF(edges)];
    for (int i = 0; i < COUNT_OF(values); i++) {
        values[i] = edges[i / 6] * (i % 2 ? -1 : 1) * (1 + (i % 3 - 1) * 0x1p-40);
    }
    check_every_cast(COUNT_OF(values), values, true);
}

static void a_nan_stays_one_whatever_its_bits(void **state)
{
    (void)state;
    // Cutting would make the first an infinity, and rounding up would make the second a zero.
    const uint32_t narrow_bits[] = {0x7f800001, 0xffffffff};
    const uint64_t wide_bits[] = {0x7ff0000000000001, UINT64_MAX};
    case_begin(32, true);
    const test_tensor wide = tensor_with(INSTEP_FP64, SHAPE(2), wide_bits);
    const test_tensor narrow = tensor_with(INSTEP_FP32, SHAPE(2), narrow_bits);
    for (const format *target = formats; target < formats + COUNT_OF(formats); target++) {
        cast_and_check(&formats[0], &wide, target);
        cast_and_check(&formats[1], &narrow, target);
    }
    case_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cast_rounds_to_nearest),
        cmocka_unit_test(ties_and_their_neighbours_are_rounded_once),
        cmocka_unit_test(a_nan_stays_one_whatever_its_bits),
    };
    harness_start();
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}
