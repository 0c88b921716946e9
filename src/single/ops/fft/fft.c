#include "single/ops/fft/fft.h"

#include "base/arithmetic.h"
#include "base/sized.h"
#include "single/ops/elementwise/elementwise.h"
#include "single/runtime/graph/graph.h"

#include <instep/ops/fft.h>

#include <math.h>
#include <string.h>

// ---- For the backends

// The side that has the whole length of every axis.
static const operand *whole_side(const fft_pass *pass)
{
    return pass->form == COMPLEX_TO_REAL ? &pass->output : &pass->input;
}

static int32_t signal_dims(const fft_pass *pass)
{
    return whole_side(pass)->dims - (pass->form == COMPLEX_TO_COMPLEX);
}

fft_block fft_block_of(const fft_pass *pass)
{
    fft_block block = {1, {1, 1, 1}, 1};
    const int32_t end = pass->axes[0] + pass->axis_count;
    for (int32_t i = 0; i < signal_dims(pass); i++) {
        int64_t *part = i < pass->axes[0] ? &block.outer
                        : i < end         ? &block.lengths[CUFFT_AXES - (end - i)]
                                          : &block.inner;
        *part *= whole_side(pass)->shape[i];
    }
    return block;
}

instep_status fft_load(const operand *user, const char *name, shared_library *library)
{
    if (!library) {
        return library_left_out(user->operation, instep_backend_name(user->device->info.backend),
                                name);
    }
    return library_load(library);
}

// ---- Checks

static instep_status require_complex(const operand *checked)
{
    if (checked->dims < 2 || operand_columns(checked) != 2) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "%s: `%s` is %s, but must be complex, with an axis and then a last dimension "
                    "of 2",
                    checked->operation, checked->name, operand_shape(checked).text);
    }
    return INSTEP_OK;
}

// Leaves them in the order of a pass's.
static instep_status read_axes(const fft_pass *whole, instep_fft_options *options)
{
    const char *operation = whole->input.operation;
    if (options->axis_count < 0 || options->axis_count > signal_dims(whole)) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: `axis_count` is %d, but the signal has %d axes",
                    operation, options->axis_count, signal_dims(whole));
    }
    if (options->axis_count == 0) {
        options->axes[options->axis_count++] = -1;
    }
    operand signal = *whole_side(whole);
    signal.dims = signal_dims(whole);
    unsigned chosen = 0;
    for (int i = 0; i < options->axis_count; i++) {
        TRY(require_axis(&signal, &options->axes[i]));
        if (chosen >> options->axes[i] & 1) {
            return FAIL(INSTEP_ERROR_ARGUMENT, "%s: axis %d is listed twice", operation,
                        options->axes[i]);
        }
        chosen |= 1U << options->axes[i];
    }
    if (whole->form != COMPLEX_TO_COMPLEX) {
        chosen ^= 1U << options->axes[options->axis_count - 1];
    }
    for (int i = 0; chosen; chosen &= chosen - 1) {
        options->axes[i++] = __builtin_ctz(chosen);
    }
    return INSTEP_OK;
}

static instep_status require_sides(const fft_pass *whole, int32_t last_axis)
{
    TRY(require_same_type(&whole->output, &whole->input));
    if (whole->form == COMPLEX_TO_COMPLEX) {
        TRY(require_same_shape(&whole->output, &whole->input));
        return require_apart_or_same(&whole->output, &whole->input);
    }
    const operand *real = whole_side(whole);
    int64_t shape[INSTEP_MAX_DIMS + 1];
    memcpy(shape, real->shape, sizeof real->shape);
    shape[last_axis] = shape[last_axis] / 2 + 1;
    shape[real->dims] = 2;
    if (real->dims == INSTEP_MAX_DIMS) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "%s: `%s` is %s, but a signal has at most %d axes",
                    real->operation, real->name, operand_shape(real).text, INSTEP_MAX_DIMS - 1);
    }
    const operand *halved = real == &whole->input ? &whole->output : &whole->input;
    TRY(require_shape(halved, real, real->dims + 1, shape));
    return require_apart(&whole->output, &whole->input);
}

static double scale_of(const fft_pass *whole, const instep_fft_options *options)
{
    double points = 1;
    for (int i = 0; i < options->axis_count; i++) {
        points *= (double)whole_side(whole)->shape[options->axes[i]];
    }
    if (options->norm == INSTEP_FFT_NORM_ORTHO) {
        return 1 / sqrt(points);
    }
    return whole->is_inverse == (options->norm == INSTEP_FFT_NORM_BACKWARD) ? 1 / points : 1;
}

// ---- Passes

static instep_status run_pass(instep_stream *stream, fft_pass pass, const int32_t *axes, int count)
{
    pass.axis_count = count;
    memcpy(pass.axes, axes, (size_t)count * sizeof *axes);
    workspace room = {.stream = stream};
    return workspace_finish(&room, stream->info.backend == INSTEP_BACKEND_CUDA
                                       ? fft_pass_on_cuda(&room, &pass)
                                       : fft_pass_on_cpu(&room, &pass));
}

// The main pass has the last axes, and the scale. The others are complex, and work in place on the
// spectrum: after the main pass, unless that ends in real numbers.
static instep_status run_passes(workspace *room, fft_pass main, const instep_fft_options *options)
{
    instep_stream *stream = room->stream;
    const int at_once = stream->info.backend == INSTEP_BACKEND_CUDA ? CUFFT_AXES : 1;
    const int others = (int)larger(options->axis_count - at_once, 0);
    const int32_t *main_axes = options->axes + others;
    if (others == 0) {
        return run_pass(stream, main, main_axes, options->axis_count);
    }
    const bool is_main_last = main.form == COMPLEX_TO_REAL;
    operand *spectrum = is_main_last ? &main.input : &main.output;
    TRY(is_main_last ? workspace_stand_in(room, READ, spectrum->dtype, spectrum)
                     : workspace_make_dense(room, WRITTEN, 1, spectrum));
    const fft_pass other = {COMPLEX_TO_COMPLEX, main.is_inverse, 1, .input = *spectrum,
                            .output = *spectrum};
    TRY(is_main_last ? INSTEP_OK : run_pass(stream, main, main_axes, at_once));
    for (int end = others; end > 0; end -= at_once) {
        const int count = (int)smaller(end, at_once);
        TRY(run_pass(stream, other, options->axes + end - count, count));
    }
    return is_main_last ? run_pass(stream, main, main_axes, at_once) : INSTEP_OK;
}

static instep_status transform(instep_stream *stream, const char *operation, fft_pass whole,
                               const instep_fft_options *given, const instep_tensor *input,
                               const instep_tensor *output)
{
    TRY(operand_read(stream, operation, "input", input, TAKES_FP32 | TAKES_FP64, &whole.input));
    TRY(operand_read_output(stream, operation, "output", output, TAKES_ANY, &whole.output));
    TRY(require_backend(&whole.input, ON_CPU | ON_CUDA));
    TRY(whole.form == REAL_TO_COMPLEX ? INSTEP_OK : require_complex(&whole.input));
    instep_fft_options options;
    TRY(SIZED_READ(instep_fft_options, given, &options));
    if ((unsigned)options.norm > INSTEP_FFT_NORM_FORWARD) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: %d is not an instep_fft_norm", operation,
                    (int)options.norm);
    }
    TRY(read_axes(&whole, &options));
    TRY(require_sides(&whole, options.axes[options.axis_count - 1]));
    if (whole.input.count == 0 || whole.output.count == 0) {
        return elementwise_fill(stream, 0, &whole.output); // The constant term of no numbers.
    }
    TRY(graph_check_sees(stream, operation));
    whole.scale = scale_of(&whole, &options);
    workspace room = {.stream = stream};
    return workspace_finish(&room, run_passes(&room, whole, &options));
}

#define TRANSFORM(name, its_form, inverts)                                                         \
    instep_status name(instep_stream *stream, const instep_fft_options *options,                   \
                       const instep_tensor *input, const instep_tensor *output)                    \
    {                                                                                              \
        const fft_pass whole = {.form = (its_form), .is_inverse = (inverts)};                      \
        return transform(stream, __func__, whole, options, input, output);                         \
    }

TRANSFORM(instep_fft, COMPLEX_TO_COMPLEX, false)
TRANSFORM(instep_ifft, COMPLEX_TO_COMPLEX, true)
TRANSFORM(instep_rfft, REAL_TO_COMPLEX, false)
TRANSFORM(instep_irfft, COMPLEX_TO_REAL, true)
TRANSFORM(instep_hfft, COMPLEX_TO_REAL, false)
TRANSFORM(instep_ihfft, REAL_TO_COMPLEX, true)
