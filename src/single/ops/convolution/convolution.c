// The public calls: their checks, empty tensors, and the bias's gradient.
#include "single/ops/convolution/convolution.h"

#include "base/arithmetic.h"
#include "base/sized.h"
#include "single/ops/elementwise/elementwise.h"
#include "single/ops/reductions/reductions.h"
#include "single/runtime/graph/graph.h"

#include <inttypes.h>
#include <limits.h>

// ---- Checks

// Puts `least` in the place of a 0.
static instep_status settle(const char *call, const char *name, int32_t least, int32_t *setting)
{
    if (*setting < 0) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: `%s` is %d, but cannot be negative", call, name,
                    *setting);
    }
    *setting = *setting ? *setting : least;
    return INSTEP_OK;
}

static instep_status read_options(const char *call, const instep_conv2d_options *given,
                                  instep_conv2d_options *options)
{
    TRY(SIZED_READ(instep_conv2d_options, given, options));
    for (int i = 0; i < 2; i++) {
        TRY(settle(call, "stride", 1, &options->stride[i]));
        TRY(settle(call, "padding", 0, &options->padding[i]));
        TRY(settle(call, "dilation", 1, &options->dilation[i]));
    }
    return settle(call, "groups", 1, &options->groups);
}

static instep_status require_short_sides(const operand *checked)
{
    for (int i = 0; i < checked->dims; i++) {
        if (checked->shape[i] > INT_MAX) {
            return FAIL(INSTEP_ERROR_UNSUPPORTED, "%s: `%s` is %s; no side may exceed %d",
                        checked->operation, checked->name, operand_shape(checked).text, INT_MAX);
        }
    }
    return INSTEP_OK;
}

static instep_status require_filters(const operand *weight, const operand *input, int groups)
{
    if (weight->shape[0] % groups != 0 || weight->shape[1] * groups != input->shape[1]) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "%s: `%s` is %s and `%s` is %s, but with `groups` = %d the channels must be %d "
                    "times a filter's, and the filters a multiple of %d",
                    weight->operation, input->name, operand_shape(input).text, weight->name,
                    operand_shape(weight).text, groups, groups, groups);
    }
    if (weight->count > 0 && weight->count / weight->shape[0] > INT_MAX) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "%s: `%s` is %s; no filter may exceed %d elements",
                    weight->operation, weight->name, operand_shape(weight).text, INT_MAX);
    }
    return INSTEP_OK;
}

static instep_status require_output_shape(const convolution *job)
{
    const operand *input = &job->tensors[INPUT];
    const operand *weight = &job->tensors[WEIGHT];
    int64_t shape[] = {input->shape[0], weight->shape[0], 0, 0};
    for (int i = 0; i < 2; i++) {
        const int64_t padded = input->shape[2 + i] + 2 * (int64_t)job->options.padding[i];
        const int64_t reach = (weight->shape[2 + i] - 1) * job->options.dilation[i] + 1;
        if (reach < 1 || reach > padded) {
            return FAIL(INSTEP_ERROR_ARGUMENT,
                        "%s: `%s` is %s, whose dilated %s must be from 1 to the %" PRId64
                        " of the padded `%s`",
                        weight->operation, weight->name, operand_shape(weight).text,
                        i == 0 ? "height" : "width", padded, input->name);
        }
        shape[2 + i] = (padded - reach) / job->options.stride[i] + 1;
    }
    return require_shape(&job->tensors[OUTPUT], input, 4, shape);
}

// Once the tensors have been read. `bias` is the bias or its gradient, and has no name if absent.
static instep_status check(const instep_conv2d_options *options, const operand *bias,
                           convolution *job)
{
    static const char *const meanings[] = {
        [INPUT] = "[images, channels, height, width]",
        [WEIGHT] = "[filters, channels / groups, height, width]",
        [OUTPUT] = "[images, filters, height, width]",
    };
    const operand *tensors = job->tensors;
    const operand *result = &tensors[job->written];
    TRY(require_backend(result, ON_CPU | ON_CUDA));
    TRY(read_options(result->operation, options, &job->options));
    for (convolution_role role = 0; role < ROLES; role++) {
        TRY(require_same_type(&tensors[role], &tensors[INPUT]));
        TRY(require_dims(&tensors[role], 4, meanings[role]));
        TRY(require_short_sides(&tensors[role]));
        TRY(role == job->written ? INSTEP_OK : require_apart(result, &tensors[role]));
    }
    TRY(require_filters(&tensors[WEIGHT], &tensors[INPUT], job->options.groups));
    TRY(require_output_shape(job));
    if (bias && bias->name) {
        TRY(require_same_type(bias, &tensors[INPUT]));
        TRY(require_shape(bias, &tensors[WEIGHT], 1, tensors[WEIGHT].shape));
        TRY(require_apart(result, bias));
    }
    return INSTEP_OK;
}

// ---- Running

// Fewer channels would not fill a vector.
static bool is_depthwise(const convolution *job)
{
    const int64_t *shape = job->tensors[WEIGHT].shape;
    return shape[1] == 1 && shape[0] == job->options.groups && shape[0] >= 8;
}

static instep_status convolve_in(workspace *room, const convolution *job)
{
    const operand *tensors = job->tensors;
    const operand *result = &tensors[job->written];
    if (tensors[INPUT].count == 0 || tensors[WEIGHT].count == 0) {
        return job->bias.name ? elementwise_copy(room->stream, &job->bias, result)
                              : elementwise_fill(room->stream, 0, result);
    }
    if (room->stream->info.backend == INSTEP_BACKEND_CPU) {
        TRY(graph_check_sees(room->stream, result->operation));
        return is_depthwise(job) ? depthwise_convolve(room, *job) : patches_convolve(room, *job);
    }
#if INSTEP_HAS_CUDNN
    return cudnn_convolve(room, *job);
#else
    return library_left_out(result->operation, "cuda", "cuDNN 9");
#endif
}

static instep_status convolve(instep_stream *stream, const convolution *job)
{
    workspace room = {.stream = stream};
    return workspace_finish(&room, convolve_in(&room, job));
}

// First over each image, in the order of its memory, and then over the images.
static instep_status sum_each_channel(workspace *room, const operand *images, const operand *sums)
{
    const bool is_last = has_channels_last(images);
    operand terms = is_last ? with_channels_last(images) : *images;
    TRY(workspace_make_dense(room, READ, 1, &terms));
    const int axis = is_last ? 1 : 2;
    terms.dims = 3;
    terms.shape[axis] = images->shape[2] * images->shape[3];
    terms.shape[3 - axis] = images->shape[1];
    dense_strides(terms.dims, terms.shape, terms.strides);
    operand parts;
    TRY(workspace_operand(room, sums, sum_type_of(images), 2, images->shape, &parts));
    TRY(reductions_reduce(room->stream, INSTEP_SUM, axis, &terms, &parts));
    return reductions_reduce(room->stream, INSTEP_SUM, 0, &parts, sums);
}

// ---- The calls

instep_status instep_conv2d(instep_stream *stream, const instep_conv2d_options *options,
                            const instep_tensor *input, const instep_tensor *weight,
                            const instep_tensor *bias, const instep_tensor *output)
{
    convolution job = {.written = OUTPUT};
    operand added = {0};
    TRY(READ_OPERAND(stream, input, TAKES_FLOATS, &job.tensors[INPUT]));
    TRY(READ_OPERAND(stream, weight, TAKES_FLOATS, &job.tensors[WEIGHT]));
    TRY(bias ? READ_OPERAND(stream, bias, TAKES_FLOATS, &added) : INSTEP_OK);
    TRY(READ_OUTPUT(stream, output, TAKES_FLOATS, &job.tensors[OUTPUT]));
    TRY(check(options, &added, &job));
    if (bias) {
        added.dims = 3;
        added.shape[1] = added.shape[2] = 1;
        TRY(operand_broadcast(&added, 4, job.tensors[OUTPUT].shape));
        job.bias = added;
    }
    return convolve(stream, &job);
}

instep_status instep_conv2d_backward_input(instep_stream *stream,
                                           const instep_conv2d_options *options,
                                           const instep_tensor *weight,
                                           const instep_tensor *output_gradient,
                                           const instep_tensor *input_gradient)
{
    convolution job = {.written = INPUT};
    TRY(READ_OPERAND(stream, weight, TAKES_FLOATS, &job.tensors[WEIGHT]));
    TRY(READ_OPERAND(stream, output_gradient, TAKES_FLOATS, &job.tensors[OUTPUT]));
    TRY(READ_OUTPUT(stream, input_gradient, TAKES_FLOATS, &job.tensors[INPUT]));
    TRY(check(options, NULL, &job));
    return convolve(stream, &job);
}

instep_status instep_conv2d_backward_weight(instep_stream *stream,
                                            const instep_conv2d_options *options,
                                            const instep_tensor *input,
                                            const instep_tensor *output_gradient,
                                            const instep_tensor *weight_gradient,
                                            const instep_tensor *bias_gradient)
{
    convolution job = {.written = WEIGHT};
    operand sums = {0};
    TRY(READ_OPERAND(stream, input, TAKES_FLOATS, &job.tensors[INPUT]));
    TRY(READ_OPERAND(stream, output_gradient, TAKES_FLOATS, &job.tensors[OUTPUT]));
    TRY(READ_OUTPUT(stream, weight_gradient, TAKES_FLOATS, &job.tensors[WEIGHT]));
    TRY(bias_gradient ? READ_OUTPUT(stream, bias_gradient, TAKES_FLOATS, &sums) : INSTEP_OK);
    TRY(check(options, &sums, &job));
    if (!bias_gradient) {
        return convolve(stream, &job);
    }
    TRY(require_apart(&sums, &job.tensors[INPUT]));
    TRY(require_apart(&sums, &job.tensors[OUTPUT]));
    TRY(convolve(stream, &job));
    workspace room = {.stream = stream};
    return workspace_finish(&room, sum_each_channel(&room, &job.tensors[OUTPUT], &sums));
}
