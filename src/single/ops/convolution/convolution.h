// One pass of a convolution, checked, and the ways to run it.
#pragma once

#include "base/arithmetic.h"
#include "base/library.h"
#include "single/ops/workspace.h"

#include <instep/ops/convolution.h>

// The three tensors. Each pass writes one of them, or its gradient, and reads the other two.
typedef enum convolution_role { INPUT, WEIGHT, OUTPUT, ROLES } convolution_role;

typedef struct convolution {
    instep_conv2d_options options; // With no default left as 0.
    convolution_role written;
    operand tensors[ROLES];
    operand bias; // It has the output's shape, or no name if there is none.
} convolution;

// All take any strides, but no empty tensor.
instep_status depthwise_convolve(workspace *room, convolution job);
instep_status patches_convolve(workspace *room, convolution job);

// This and cudnn_library exist only if the build has that part.
instep_status cudnn_convolve(workspace *room, convolution job);
extern shared_library cudnn_library;

// Sums of 16-bit floats are in fp32.
static inline instep_dtype sum_type_of(const operand *terms)
{
    return terms->dtype == INSTEP_FP64 ? INSTEP_FP64 : INSTEP_FP32;
}

// Of a tensor that is dense either way, this is false.
static inline bool has_channels_last(const operand *images)
{
    return images->shape[1] > 1 && images->strides[1] == 1 && !operand_is_dense(images);
}

// The same elements as [images, height, width, channels].
static inline operand with_channels_last(const operand *images)
{
    static const int order[] = {0, 2, 3, 1};
    operand turned = *images;
    for (int i = 0; i < 4; i++) {
        turned.shape[i] = images->shape[order[i]];
        turned.strides[i] = images->strides[order[i]];
    }
    return turned;
}

// ---- For the CPU

// It works on blocks of about so many elements, which the shapes alone decide.
enum { BLOCK_ELEMENTS = 1 << 21 };

// Indexes along one dimension.
typedef struct range {
    int64_t first;
    int64_t count;
    int64_t step;
} range;

static inline operand narrowed(operand whole, int dim, range kept)
{
    const int64_t skipped = kept.first * whole.strides[dim];
    whole.shape[dim] = kept.count;
    whole.strides[dim] *= kept.step;
    operand_refit(&whole, skipped);
    return whole;
}

// The same pass over at most so many images, from `first` on.
static inline convolution some_images(convolution job, int64_t first, int64_t most)
{
    const range images = {first, smaller(most, job.tensors[INPUT].shape[0] - first), 1};
    job.tensors[INPUT] = narrowed(job.tensors[INPUT], 0, images);
    job.tensors[OUTPUT] = narrowed(job.tensors[OUTPUT], 0, images);
    job.bias = job.bias.name ? narrowed(job.bias, 0, images) : job.bias;
    return job;
}

static inline instep_status make_dense_for_sums(workspace *room, operand_use use, operand *terms)
{
    const bool will_do = terms->dtype == sum_type_of(terms) && operand_is_dense(terms);
    return will_do ? INSTEP_OK : workspace_stand_in(room, use, sum_type_of(terms), terms);
}
