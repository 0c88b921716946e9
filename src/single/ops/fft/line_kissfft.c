#include "single/ops/fft/line.h"

#include "base/system.h"

#include <kiss_fft.h>
#include <limits.h>

#define FUNCTIONS(X) X(kiss_fft_alloc) X(kiss_fft)

static struct {
    FUNCTIONS(LIBRARY_POINTER)
} kissfft;

#define SYMBOL(name) LIBRARY_SYMBOL(kissfft, name)
static const library_symbol symbols[] = {FUNCTIONS(SYMBOL){0}};

shared_library kissfft_library = {
    .name = "KISS FFT",
    .file = SHARED_LIBRARY("kissfft-float", ".131"),
    .symbols = symbols,
    .version = "131", // It has no call that says more.
};

// It has butterflies for these factors. For any other, its time goes by the factor.
static bool has_butterflies(int64_t length)
{
    for (int factor = 2; factor <= 5; factor++) {
        while (length % factor == 0) {
            length /= factor;
        }
    }
    return length == 1;
}

static const wide_complex *transform(const line_plan *plan, wide_complex *scratch)
{
    kiss_fft_cpx *signal = (kiss_fft_cpx *)(scratch + plan->length);
    kiss_fft_cpx *spectrum = signal + plan->length;
    for (int64_t i = 0; i < plan->length; i++) {
        signal[i] = (kiss_fft_cpx){(float)scratch[i].real, (float)scratch[i].imaginary};
    }
    kissfft.kiss_fft(plan->tables, signal, spectrum);
    for (int64_t i = 0; i < plan->length; i++) {
        scratch[i] = (wide_complex){spectrum[i].r, spectrum[i].i};
    }
    return scratch;
}

instep_status plan_line_by_kissfft(workspace *room, line_plan *plan)
{
    if (plan->length == 1 || plan->length > INT_MAX || !has_butterflies(plan->length)) {
        return INSTEP_OK;
    }
    size_t bytes = 0;
    kissfft.kiss_fft_alloc((int)plan->length, false, NULL, &bytes);
    instep_memory tables;
    TRY(workspace_memory(room, (int64_t)bytes, &tables));
    plan->tables = kissfft.kiss_fft_alloc((int)plan->length, false, memory_pointer(tables), &bytes);
    plan->scratch_count = 2 * plan->length;
    plan->transform = transform;
    return INSTEP_OK;
}
