// What KISS FFT lacks, as distributions build it: fp64, and lengths with large prime factors. A
// power of 2 is transformed by halving, and any other length as a convolution of such
// (Bluestein's).
#include "single/ops/fft/line.h"

#include <math.h>

static wide_complex times(wide_complex a, wide_complex b)
{
    return (wide_complex){a.real * b.real - a.imaginary * b.imaginary,
                          a.real * b.imaginary + a.imaginary * b.real};
}

// exp(-i pi part / whole)
static wide_complex turned_by(int64_t part, int64_t whole)
{
    const double angle = M_PI * (double)part / (double)whole;
    return (wide_complex){cos(angle), -sin(angle)};
}

// Stockham's form, which goes to and fro between two arrays and needs no reordering. `roots` has
// the first half of those of unity.
static wide_complex *halve(int64_t size, const wide_complex *roots, wide_complex *from,
                           wide_complex *to)
{
    const int64_t half = size / 2;
    for (int64_t run = 1; run <= half; run *= 2) {
        for (int64_t start = 0; start < half; start += run) {
            const wide_complex root = roots[start];
            for (int64_t i = start; i < start + run; i++) {
                const wide_complex a = from[i];
                const wide_complex b = from[i + half];
                to[start + i] = (wide_complex){a.real + b.real, a.imaginary + b.imaginary};
                to[start + i + run] =
                    times((wide_complex){a.real - b.real, a.imaginary - b.imaginary}, root);
            }
        }
        wide_complex *filled = to;
        to = from;
        from = filled;
    }
    return from;
}

static const wide_complex *transform_power(const line_plan *plan, wide_complex *scratch)
{
    return halve(plan->length, plan->tables, scratch, scratch + plan->length);
}

// As 2 j k = j^2 + k^2 - (k - j)^2, the transform is chirp * convolve(chirp * line, conjugate
// chirp).
typedef struct convolution {
    int64_t size;
    wide_complex *roots;
    wide_complex *chirp;    // exp(-i pi k^2 / length)
    wide_complex *response; // The transform of the conjugate chirp, over `size`.
} convolution;

static convolution convolution_of(const line_plan *plan)
{
    const int64_t size = plan->scratch_count / 2;
    wide_complex *tables = plan->tables;
    return (convolution){size, tables, tables + size / 2, tables + size};
}

static const wide_complex *transform_any(const line_plan *plan, wide_complex *scratch)
{
    const convolution with = convolution_of(plan);
    for (int64_t i = 0; i < with.size; i++) {
        scratch[i] = i < plan->length ? times(scratch[i], with.chirp[i]) : (wide_complex){0};
    }
    const wide_complex *spectrum = halve(with.size, with.roots, scratch, scratch + with.size);
    for (int64_t i = 0; i < with.size; i++) {
        scratch[i] = times(spectrum[i], with.response[i]);
    }
    // A second forward transform is the inverse, backwards. What is read of it lies above what is
    // written, but for the first element.
    const wide_complex *reversed = halve(with.size, with.roots, scratch, scratch + with.size);
    for (int64_t i = 0; i < plan->length; i++) {
        scratch[i] = times(reversed[i == 0 ? 0 : with.size - i], with.chirp[i]);
    }
    return scratch;
}

static instep_status plan_convolution(workspace *room, const line_plan *plan)
{
    const convolution with = convolution_of(plan);
    instep_memory memory;
    TRY(workspace_memory(room, with.size * (int64_t)sizeof(wide_complex), &memory));
    for (int64_t i = 0; i < with.size; i++) {
        with.response[i] = (wide_complex){0};
    }
    // Whole turns are taken off the squares while they are exact.
    for (int64_t i = 0, square = 0; i < plan->length; i++) {
        const wide_complex chirp = with.chirp[i] = turned_by(square, plan->length);
        with.response[i] = with.response[(with.size - i) % with.size] =
            (wide_complex){chirp.real / (double)with.size, -chirp.imaginary / (double)with.size};
        square = (square + 2 * i + 1) % (2 * plan->length);
    }
    const wide_complex *response =
        halve(with.size, with.roots, with.response, memory_pointer(memory));
    for (int64_t i = 0; i < with.size; i++) {
        with.response[i] = response[i];
    }
    return INSTEP_OK;
}

instep_status plan_line_by_halving(workspace *room, line_plan *plan)
{
    const bool is_power = (plan->length & (plan->length - 1)) == 0;
    int64_t size = 1;
    while (size < (is_power ? plan->length : 2 * plan->length)) {
        size *= 2;
    }
    instep_memory tables;
    TRY(workspace_memory(room, (is_power ? size / 2 : 2 * size) * (int64_t)sizeof(wide_complex),
                         &tables));
    wide_complex *roots = plan->tables = memory_pointer(tables);
    for (int64_t i = 0; i < size / 2; i++) {
        roots[i] = turned_by(i, size / 2);
    }
    plan->scratch_count = 2 * size;
    plan->transform = is_power ? transform_power : transform_any;
    return is_power ? INSTEP_OK : plan_convolution(room, plan);
}
