// Convolution on the CPU with one filter for each channel, whose matrices would be single rows.
// With the channels last, every pass multiplies the pixels of two tensors and adds to the third's.
#include "base/arithmetic.h"
#include "single/ops/convolution/convolution.h"
#include "single/ops/elementwise/elementwise.h"
#include "single/ops/launch.h"
#include "single/ops/reductions/reductions.h"
#include "single/runtime/host_kernel.h"

// The tensors are dense, with their channels last.
typedef struct depthwise_parameters {
    instep_conv2d_options options;
    int64_t heights[ROLES], widths[ROLES];
    int64_t rows; // Of an image, each of which is a group's.
    convolution_role written;
    instep_dtype dtype;
} depthwise_parameters;

FUNCTION void add_products(bool is_fp64, int64_t count, const void *a, const void *b, void *sums)
{
    if (is_fp64) {
        INDEPENDENT_ITERATIONS
        for (int64_t i = 0; i < count; i++) {
            ((double *)sums)[i] += ((const double *)a)[i] * ((const double *)b)[i];
        }
    } else {
        INDEPENDENT_ITERATIONS
        for (int64_t i = 0; i < count; i++) {
            ((float *)sums)[i] += ((const float *)a)[i] * ((const float *)b)[i];
        }
    }
}

// `rows` has one row of each tensor, counted through all its images.
FUNCTION void convolve_row(const host_launch *launch, const int64_t rows[ROLES])
{
    const depthwise_parameters given = *(const depthwise_parameters *)launch->parameters;
    const bool is_fp64 = given.dtype == INSTEP_FP64;
    const bool to_input = given.written == INPUT;
    const bool to_output = given.written == OUTPUT;
    const int64_t channels = given.options.groups;
    const int64_t pixel_bytes = channels * (is_fp64 ? 8 : 4);
    char *starts[ROLES];
    for (convolution_role role = 0; role < ROLES; role++) {
        starts[role] = (char *)launch->memory[role] + rows[role] * given.widths[role] * pixel_bytes;
    }
    for (int64_t place = 0; place < given.widths[OUTPUT]; place++) {
        char *output = starts[OUTPUT] + place * pixel_bytes;
        int64_t seen = place * given.options.stride[1] - given.options.padding[1];
        for (int64_t tap = 0; tap < given.widths[WEIGHT]; tap++) {
            if (seen >= 0 && seen < given.widths[INPUT]) {
                char *const pixels[ROLES] = {starts[INPUT] + seen * pixel_bytes,
                                             starts[WEIGHT] + tap * pixel_bytes, output};
                add_products(is_fp64, channels, pixels[to_input ? WEIGHT : INPUT],
                             pixels[to_output ? WEIGHT : OUTPUT], pixels[given.written]);
            }
            seen += given.options.dilation[1];
        }
    }
}

// A group has one row of the input's gradient, or else of the output and a weight's gradient of its
// own. So no two write the same element.
FUNCTION void convolve_rows(const host_launch *launch, int64_t first, int64_t end)
{
    const depthwise_parameters *given = launch->parameters;
    const int64_t *heights = given->heights;
    const int64_t stride = given->options.stride[0];
    for (int64_t group = first; group < end; group++) {
        const int64_t image = group / given->rows;
        const int64_t own = group % given->rows;
        const int64_t copy = given->written == WEIGHT ? group : 0;
        for (int64_t tap = 0; tap < heights[WEIGHT]; tap++) {
            const int64_t shift = tap * given->options.dilation[0] - given->options.padding[0];
            const int64_t place = given->written == INPUT ? (own - shift) / stride : own;
            const int64_t seen = place * stride + shift;
            if (given->written == INPUT ? seen == own && place >= 0 && place < heights[OUTPUT]
                                        : seen >= 0 && seen < heights[INPUT]) {
                convolve_row(launch, (int64_t[]){image * heights[INPUT] + seen,
                                                 copy * heights[WEIGHT] + tap,
                                                 image * heights[OUTPUT] + place});
            }
        }
    }
}

HOST_KERNEL(depthwise_on_host, convolve_rows);

static instep_status put_channels_last(workspace *room, bool is_written, operand *images)
{
    *images = with_channels_last(images);
    return make_dense_for_sums(room, is_written ? WRITTEN : READ, images);
}

// `weight` is [1, height, width, channels], dense, and of the sums' type.
static instep_status convolve_images(workspace *room, convolution job, const operand *weight)
{
    operand *tensors = job.tensors;
    TRY(put_channels_last(room, job.written == INPUT, &tensors[INPUT]));
    TRY(put_channels_last(room, job.written == OUTPUT, &tensors[OUTPUT]));
    tensors[WEIGHT] = *weight;
    const int64_t rows = tensors[job.written == INPUT ? INPUT : OUTPUT].shape[1];
    const int64_t groups = tensors[INPUT].shape[0] * rows;
    operand *result = &tensors[job.written];
    if (job.written == WEIGHT) {
        // The last copy is the gradient so far.
        const int64_t shape[] = {groups + 1, weight->shape[1], weight->shape[2], weight->shape[3]};
        TRY(workspace_operand(room, weight, weight->dtype, 4, shape, result));
    }
    const operand bias = job.bias.name ? with_channels_last(&job.bias) : job.bias;
    TRY(bias.name ? elementwise_copy(room->stream, &bias, result)
                  : device_fill(room->stream, 0, result->memory));

    depthwise_parameters given = {job.options, .rows = rows, job.written, weight->dtype};
    instep_memory memories[ROLES];
    for (convolution_role role = 0; role < ROLES; role++) {
        given.heights[role] = tensors[role].shape[1];
        given.widths[role] = tensors[role].shape[2];
        memories[role] = tensors[role].memory;
    }
    const kernel_request request = {
        .file = "none", .entry = "depthwise", .host = depthwise_on_host};
    const int64_t bytes = operand_bytes(&tensors[INPUT]) + operand_bytes(&tensors[OUTPUT]);
    TRY(launch_request(room->stream, &request, groups,
                       KERNEL_ARGUMENTS_MOVING(memories, given, bytes)));
    if (job.written != WEIGHT) {
        return INSTEP_OK;
    }
    const operand last = narrowed(*result, 0, (range){groups, 1, 1});
    TRY(elementwise_copy(room->stream, weight, &last));
    return reductions_reduce(room->stream, INSTEP_SUM, 0, result, weight);
}

instep_status depthwise_convolve(workspace *room, convolution job)
{
    operand weight = job.tensors[WEIGHT];
    weight.shape[1] = weight.shape[0]; // As one image, whose channels are the filters.
    weight.strides[1] = weight.strides[0];
    weight.shape[0] = 1;
    TRY(put_channels_last(room, job.written == WEIGHT, &weight));
    TRY(job.written == WEIGHT ? device_fill(room->stream, 0, weight.memory) : INSTEP_OK);

    const operand *output = &job.tensors[OUTPUT];
    const int64_t count = output->shape[0];
    const int64_t each = larger(larger(job.tensors[INPUT].count, output->count) / count,
                                job.written == WEIGHT ? output->shape[2] * weight.count : 0);
    const int64_t most = larger(BLOCK_ELEMENTS / larger(each, 1), 1);
    for (int64_t first = 0; first < count; first += most) {
        workspace own = {.stream = room->stream};
        TRY(workspace_finish(&own, convolve_images(&own, some_images(job, first, most), &weight)));
    }
    return INSTEP_OK;
}
