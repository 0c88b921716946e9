// Convolution as a product of matrices. Each place of the output sees one patch of the input. With
// the patches as columns, output = weight patches, and the backward passes are its transposes.
//
// The patches are many times the input, so only those of one block of places exist at a time. The
// shapes alone decide the blocks, and with them the order of the sums.
#include "base/arithmetic.h"
#include "single/ops/convolution/convolution.h"
#include "single/ops/elementwise/elementwise.h"
#include "single/ops/gemm/blas.h"
#include "single/ops/gemm/gemm.h"

typedef struct block {
    instep_stream *stream;
    const convolution *job; // Of just the block's images.
    range places[2];        // Rows and columns of the output.
    operand patches;        // [groups, a filter's elements, places]
    operand outputs;        // [groups, filters / groups, places]
} block;

static operand window(const operand *images, const range kept[2])
{
    return narrowed(narrowed(*images, 2, kept[0]), 3, kept[1]);
}

// The start of a dense operand's memory, as one matrix for each group.
static operand as_matrices(operand dense, int64_t groups, int64_t rows, int64_t columns)
{
    dense.dims = 3;
    dense.shape[0] = groups;
    dense.shape[1] = rows / groups;
    dense.shape[2] = columns;
    dense_strides(dense.dims, dense.shape, dense.strides);
    operand_refit(&dense, 0);
    return dense;
}

// One of the block's matrices, with its rows as channels and its columns as the places of images.
static operand as_images(const block *part, operand matrices)
{
    const int64_t height = part->places[0].count;
    const int64_t width = part->places[1].count;
    const int64_t places = matrices.shape[2];
    const int64_t shape[] = {places / height / width, matrices.count / places, height, width};
    const int64_t strides[] = {height * width, places, width, 1};
    matrices.dims = 4;
    for (int i = 0; i < 4; i++) {
        matrices.shape[i] = shape[i];
        matrices.strides[i] = strides[i];
    }
    return matrices;
}

// Along one side: the block's places at which a tap is not in the padding, and what it sees there.
static void find_reach(const block *part, int side, int64_t tap, range *seeing, range *seen)
{
    const instep_conv2d_options *options = &part->job->options;
    const int64_t stride = options->stride[side];
    const int64_t start =
        part->places[side].first * stride + tap * options->dilation[side] - options->padding[side];
    const int64_t length = part->job->tensors[INPUT].shape[2 + side];
    const int64_t first = divide_up(larger(-start, 0), stride);
    const int64_t end =
        smaller(divide_up(larger(length - start, 0), stride), part->places[side].count);
    *seeing = (range){first, end - first, 1};
    *seen = (range){start + first * stride, end - first, end - first > 1 ? stride : 1};
}

// Fills the patches from the input, or adds them to its gradient: one strided view for each tap.
static instep_status move_patches(const block *part)
{
    const operand *input = &part->job->tensors[INPUT];
    const int64_t *filter = part->job->tensors[WEIGHT].shape + 2;
    const int64_t taps = filter[0] * filter[1];
    const operand patches = as_images(part, part->patches);
    for (int64_t tap = 0; tap < taps; tap++) {
        range seeing[2];
        range seen[2];
        find_reach(part, 0, tap / filter[1], &seeing[0], &seen[0]);
        find_reach(part, 1, tap % filter[1], &seeing[1], &seen[1]);
        if (seen[0].count > 0 && seen[1].count > 0) {
            const operand pixels = window(input, seen);
            const operand rows =
                narrowed(window(&patches, seeing), 1, (range){tap, input->shape[1], taps});
            TRY(part->job->written == INPUT ? elementwise_add(part->stream, &pixels, &rows, &pixels)
                                            : elementwise_copy(part->stream, &pixels, &rows));
        }
    }
    return INSTEP_OK;
}

static instep_status gather_patches(const block *part)
{
    const int32_t *padding = part->job->options.padding;
    TRY(padding[0] || padding[1] ? device_fill(part->stream, 0, part->patches.memory) : INSTEP_OK);
    return move_patches(part);
}

static instep_status convolve_block(const block *part, const operand *weight)
{
    instep_stream *stream = part->stream;
    const convolution *job = part->job;
    const operand output = window(&job->tensors[OUTPUT], part->places);
    const operand staged = as_images(part, part->outputs);
    if (job->written == OUTPUT) {
        if (job->bias.name) {
            const operand bias = window(&job->bias, part->places);
            TRY(elementwise_copy(stream, &bias, &staged));
        }
        TRY(gather_patches(part));
        TRY(gemm_multiply(stream, 0, 1, weight, &part->patches, job->bias.name ? 1 : 0,
                          &part->outputs));
        return elementwise_copy(stream, &staged, &output);
    }
    TRY(elementwise_copy(stream, &output, &staged));
    if (job->written == WEIGHT) {
        TRY(gather_patches(part));
        return gemm_multiply(stream, INSTEP_TRANSPOSE_B, 1, &part->outputs, &part->patches, 1,
                             weight);
    }
    TRY(gemm_multiply(stream, INSTEP_TRANSPOSE_A, 1, weight, &part->outputs, 0, &part->patches));
    return move_patches(part);
}

// What all blocks share.
typedef struct blocking {
    int64_t images, height, width; // The most in a block.
    operand weight;                // [groups, filters / groups, a filter's elements]
    operand patches, outputs;      // Room for the largest block's.
} blocking;

static range next_range(int64_t first, int64_t most, int64_t length)
{
    return (range){first, smaller(most, length - first), 1};
}

// `job` has no more images than a block.
static instep_status convolve_images(workspace *room, convolution job, const blocking *blocks)
{
    operand *input = &job.tensors[INPUT];
    if (job.written == INPUT) {
        TRY(input->dtype == sum_type_of(input)
                ? INSTEP_OK
                : workspace_stand_in(room, WRITTEN, sum_type_of(input), input));
        TRY(elementwise_fill(room->stream, 0, input));
    }
    const int64_t *shape = job.tensors[OUTPUT].shape;
    const int64_t groups = job.options.groups;
    block part = {.stream = room->stream, .job = &job};
    for (int64_t row = 0; row < shape[2]; row += blocks->height) {
        for (int64_t column = 0; column < shape[3]; column += blocks->width) {
            part.places[0] = next_range(row, blocks->height, shape[2]);
            part.places[1] = next_range(column, blocks->width, shape[3]);
            const int64_t places = shape[0] * part.places[0].count * part.places[1].count;
            part.patches = as_matrices(blocks->patches, groups, blocks->patches.shape[0], places);
            part.outputs = as_matrices(blocks->outputs, groups, shape[1], places);
            TRY(convolve_block(&part, &blocks->weight));
        }
    }
    return INSTEP_OK;
}

static instep_status plan_blocks(workspace *room, const convolution *job, blocking *blocks)
{
    operand weight = job->tensors[WEIGHT];
    const instep_dtype type = sum_type_of(&weight);
    TRY(make_dense_for_sums(room, job->written == WEIGHT ? WRITTEN : READ, &weight));
    TRY(job->written == WEIGHT ? elementwise_fill(room->stream, 0, &weight) : INSTEP_OK);
    const int64_t filters = weight.shape[0];
    const int64_t depth = weight.count / filters * job->options.groups;
    blocks->weight = as_matrices(weight, job->options.groups, filters, weight.count / filters);

    const operand *input = &job->tensors[INPUT];
    const int64_t *shape = job->tensors[OUTPUT].shape;
    const int64_t fitting = larger(BLOCK_ELEMENTS / (depth + filters), 1);
    const int64_t fitting_inputs = BLOCK_ELEMENTS / (input->count / shape[0]);
    blocks->width = smaller(fitting, shape[3]);
    blocks->height = smaller(fitting / blocks->width, shape[2]);
    blocks->images = smaller(fitting / blocks->width / blocks->height, shape[0]);
    blocks->images = larger(smaller(blocks->images, fitting_inputs), 1);
    const int64_t places = blocks->images * blocks->height * blocks->width;
    TRY(workspace_operand(room, input, type, 2, (int64_t[]){depth, places}, &blocks->patches));
    return workspace_operand(room, input, type, 2, (int64_t[]){filters, places}, &blocks->outputs);
}

instep_status patches_convolve(workspace *room, convolution job)
{
    TRY(blas_load(room->stream, job.tensors[INPUT].operation)); // Before anything is written.
    blocking blocks;
    TRY(plan_blocks(room, &job, &blocks));
    const int64_t count = job.tensors[INPUT].shape[0];
    for (int64_t first = 0; first < count; first += blocks.images) {
        const convolution part = some_images(job, first, blocks.images);
        workspace own = {.stream = room->stream};
        TRY(workspace_finish(&own, convolve_images(&own, part, &blocks)));
    }
    return INSTEP_OK;
}
