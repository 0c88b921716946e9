// One thread takes a whole line, so the number of threads changes no bit. Every line is transformed
// as a complex one, and forward: the inverse is the conjugate of the transform of the conjugate.
#include "base/arithmetic.h"
#include "single/ops/fft/line.h"
#include "single/runtime/profiler/spans.h"

#include "ops/real.h"

#include <omp.h>

enum { THREAD_ELEMENTS = 1 << 13 }; // With fewer, waking a thread takes longer than they do.

// One side's elements along the axis, in reals.
typedef struct line {
    void *tensor;
    int type;
    bool is_complex;
    int64_t start, stride, length;
} line;

static line line_of(const fft_pass *pass, const operand *side, const fft_block *block,
                    int64_t index)
{
    const bool is_complex =
        pass->form != (side == &pass->input ? REAL_TO_COMPLEX : COMPLEX_TO_REAL);
    const int64_t length = side->shape[pass->axes[0]];
    const int64_t parts = 1 + is_complex;
    const int64_t start = index / block->inner * length * block->inner + index % block->inner;
    return (line){memory_pointer(side->memory), side->dtype, is_complex, start * parts,
                  block->inner * parts,         length};
}

static void gather(line from, double sign, wide_complex *to)
{
    for (int64_t i = 0; i < from.length; i++) {
        const int64_t place = from.start + i * from.stride;
        to[i].real = real_at(from.type, from.tensor, place);
        to[i].imaginary = from.is_complex ? sign * real_at(from.type, from.tensor, place + 1) : 0;
    }
}

static void complete_symmetry(wide_complex *half, int64_t length)
{
    for (int64_t i = 0; 2 * i <= length; i++) {
        if (i == 0 || 2 * i == length) {
            half[i].imaginary = 0;
        } else {
            half[length - i] = (wide_complex){half[i].real, -half[i].imaginary};
        }
    }
}

static void scatter(const wide_complex *from, double scale, double sign, line to)
{
    for (int64_t i = 0; i < to.length; i++) {
        const int64_t place = to.start + i * to.stride;
        set_real(to.type, to.tensor, place, scale * from[i].real);
        if (to.is_complex) {
            set_real(to.type, to.tensor, place + 1, sign * scale * from[i].imaginary);
        }
    }
}

static void transform_line(const fft_pass *pass, const fft_block *block, const line_plan *plan,
                           int64_t index, wide_complex *scratch)
{
    const double sign = pass->is_inverse ? -1 : 1;
    gather(line_of(pass, &pass->input, block, index), sign, scratch);
    if (pass->form == COMPLEX_TO_REAL) {
        complete_symmetry(scratch, plan->length);
    }
    scatter(plan->transform(plan, scratch), pass->scale, sign,
            line_of(pass, &pass->output, block, index));
}

static instep_status plan_line(workspace *room, const operand *input, line_plan *plan)
{
    if (input->dtype == INSTEP_FP32) {
#if INSTEP_HAS_KISSFFT
        TRY(fft_load(input, "KISS FFT", &kissfft_library));
        TRY(plan_line_by_kissfft(room, plan));
#else
        TRY(fft_load(input, "KISS FFT", NULL));
#endif
    }
    return plan->transform ? INSTEP_OK : plan_line_by_halving(room, plan);
}

static instep_status transform_lines(workspace *room, const fft_pass *pass)
{
    const fft_block block = fft_block_of(pass);
    line_plan plan = {.length = fft_points(&block)};
    TRY(plan_line(room, &pass->input, &plan));
    const int64_t lines = block.outer * block.inner;
    const int64_t worthwhile = smaller(lines, divide_up(lines * plan.length, THREAD_ELEMENTS));
    const int threads = (int)smaller(worthwhile, room->stream->info.compute_units);
    // Each thread's part has cache lines of its own.
    const int64_t share = round_up(plan.scratch_count, 8);
    instep_memory memory;
    TRY(workspace_memory(room, threads * share * (int64_t)sizeof(wide_complex), &memory));
    wide_complex *scratch = memory_pointer(memory);
#pragma omp parallel for num_threads(threads) schedule(guided)
    for (int64_t i = 0; i < lines; i++) {
        transform_line(pass, &block, &plan, i, scratch + omp_get_thread_num() * share);
    }
    return INSTEP_OK;
}

instep_status fft_pass_on_cpu(workspace *room, fft_pass *pass)
{
    TRY(workspace_make_dense(room, READ, 1, &pass->input));
    TRY(workspace_make_dense(room, WRITTEN, 1, &pass->output));
    TRY(device_count_launch(room->stream));
    return IN_SPAN(room->stream,
                   KERNEL_SPAN("fft", pass->input.memory.bytes + pass->output.memory.bytes),
                   transform_lines(room, pass));
}
