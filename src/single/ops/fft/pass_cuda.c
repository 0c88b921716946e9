// Brings a pass into a form that cuFFT takes, by its shape alone, so that strides change no bit.
#include "base/arithmetic.h"
#include "single/ops/fft/fft.h"
#include "single/runtime/profiler/spans.h"

#include "ops/fft/rescale.h"

enum {
    ALIGNMENT = 16,
    // cuFFT has one batch dimension. If there are dimensions on both sides of the axes, it is
    // called for each outer index, which pays if that has this many elements.
    LARGE_SLAB = 1 << 19,
    LONGEST_STRIDED = 4096, // cuFFT is slow to write a longer axis with a stride.
};

// Which sides need their axes moved to the end, by a copy.
typedef enum moved_sides { MOVES_NEITHER, MOVES_OUTPUT, MOVES_BOTH } moved_sides;

static moved_sides choose_moves(const fft_pass *pass)
{
    for (int i = 1; i < pass->axis_count; i++) {
        if (pass->axes[i] != pass->axes[0] + i) {
            return MOVES_BOTH;
        }
    }
    const fft_block block = fft_block_of(pass);
    if (block.inner == 1) {
        return MOVES_NEITHER;
    }
    // With a real side, cuFFT takes longer over strides than two copies do.
    const int64_t slab = fft_points(&block) * block.inner;
    if (pass->form != COMPLEX_TO_COMPLEX || (block.outer > 1 && slab < LARGE_SLAB)) {
        return MOVES_BOTH;
    }
    const int64_t longest = larger(larger(block.lengths[0], block.lengths[1]), block.lengths[2]);
    return longest > LONGEST_STRIDED ? MOVES_OUTPUT : MOVES_NEITHER;
}

// Gives the axes the last places of the signal's `dims`.
static void move_axes_last(const fft_pass *pass, int32_t dims, operand *side)
{
    const operand before = *side;
    int batch_dims = 0;
    for (int32_t from = 0; from < dims; from++) {
        int listed = 0;
        while (listed < pass->axis_count && pass->axes[listed] != from) {
            listed++;
        }
        const int to = listed < pass->axis_count ? dims - pass->axis_count + listed : batch_dims++;
        side->shape[to] = before.shape[from];
        side->strides[to] = before.strides[from];
    }
}

// A copy turns its elements around in tiles, which it cannot with pairs. A pair of fp32 is an
// int64.
static void join_pairs(operand *numbers)
{
    operand joined = *numbers;
    joined.dtype = INSTEP_INT64;
    joined.count /= 2;
    bool can_join = numbers->dtype == INSTEP_FP32 && joined.strides[--joined.dims] == 1 &&
                    operand_is_aligned(numbers, sizeof(int64_t));
    for (int i = 0; i < joined.dims; i++) {
        can_join &= joined.strides[i] % 2 == 0;
        joined.strides[i] /= 2;
    }
    if (can_join) {
        *numbers = joined;
    }
}

static instep_status make_dense(workspace *room, operand_use use, bool is_complex, operand *side)
{
    operand copied = *side;
    if (is_complex) {
        join_pairs(&copied);
    }
    TRY(workspace_make_dense(room, use, ALIGNMENT, &copied));
    side->memory = copied.memory;
    dense_strides(side->dims, side->shape, side->strides);
    return INSTEP_OK;
}

static instep_status arrange(workspace *room, fft_pass *pass)
{
    const moved_sides moved = choose_moves(pass);
    const int32_t dims = pass->input.dims - (pass->form != REAL_TO_COMPLEX);
    pass->has_moved_output = moved == MOVES_OUTPUT;
    if (moved != MOVES_NEITHER) {
        move_axes_last(pass, dims, &pass->output);
    }
    if (moved == MOVES_BOTH) {
        move_axes_last(pass, dims, &pass->input);
        for (int i = 0; i < pass->axis_count; i++) {
            pass->axes[i] = dims - pass->axis_count + i;
        }
    }
    TRY(make_dense(room, READ, pass->form != REAL_TO_COMPLEX, &pass->input));
    return make_dense(room, WRITTEN, pass->form != COMPLEX_TO_REAL, &pass->output);
}

static kernel_request rescale_request(instep_dtype type, bool symmetrizes)
{
    kernel_request request = {
        .file = "ops/fft/rescale.cl", .entry = "rescale", .threads = RESCALE_THREADS};
    FORMAT_TEXT(request.defines, "TYPE=%s SYMMETRIZES=%d", kernel_type_name(type), symmetrizes);
    return request;
}

// With a real side, cuFFT has only one sign of the exponent. The other is that of the conjugates.
static bool conjugates(const fft_pass *pass)
{
    return pass->form == (pass->is_inverse ? REAL_TO_COMPLEX : COMPLEX_TO_REAL);
}

static instep_status rescale(instep_stream *stream, const fft_pass *pass, const fft_block *block,
                             instep_memory source, const operand *target)
{
    const kernel_request request = rescale_request(target->dtype, pass->form == COMPLEX_TO_REAL);
    const instep_memory memories[] = {source, target->memory};
    const rescale_parameters parameters = {
        .count = target->count / 2,
        .scales = {pass->scale, conjugates(pass) ? -pass->scale : pass->scale},
        .lengths = {block->lengths[0], block->lengths[1], block->lengths[2]},
    };
    return launch_request(stream, &request, divide_up(parameters.count, RESCALE_GROUP),
                          KERNEL_ARGUMENTS_MOVING(memories, parameters, 2 * source.bytes));
}

static instep_status call_cufft(instep_stream *stream, const fft_pass *pass, const fft_block *block)
{
#if INSTEP_HAS_CUFFT
    TRY(fft_load(&pass->input, "cuFFT", &cufft_library));
    device_enter(stream);
    return device_leave_with(stream, cufft_transform(stream, pass, block));
#else
    (void)stream;
    (void)block;
    return fft_load(&pass->input, "cuFFT", NULL);
#endif
}

instep_status fft_pass_on_cuda(workspace *room, fft_pass *pass)
{
    instep_stream *stream = room->stream;
    TRY(arrange(room, pass));
    const fft_block block = fft_block_of(pass);
    const bool ends_real = pass->form == COMPLEX_TO_REAL;
    if (ends_real) {
        // cuFFT spoils this input, and the copy that it needs does the scaling for nothing.
        const instep_memory callers = pass->input.memory;
        TRY(workspace_memory(room, callers.bytes, &pass->input.memory));
        TRY(rescale(stream, pass, &block, callers, &pass->input));
    }
    TRY(device_count_launch(stream));
    TRY(IN_SPAN(stream, KERNEL_SPAN("fft", pass->input.memory.bytes + pass->output.memory.bytes),
                call_cufft(stream, pass, &block)));
    return !ends_real && (pass->scale != 1 || conjugates(pass))
               ? rescale(stream, pass, &block, pass->output.memory, &pass->output)
               : INSTEP_OK;
}

void fft_visit_kernels(kernel_visitor *visit)
{
    visit(rescale_request(INSTEP_FP32, true));
}
