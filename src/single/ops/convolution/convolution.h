// One pass of a convolution, checked, and the two ways to run it.
#pragma once

#include "base/library.h"
#include "single/ops/workspace.h"

#include <instep/ops/convolution.h>

// The three tensors. Each pass writes one of them, or its gradient, and reads the other two.
typedef enum convolution_role { INPUT, WEIGHT, OUTPUT, ROLES } convolution_role;

typedef struct convolution {
    instep_conv2d_options options; // With no default left as 0.
    convolution_role written;
    operand tensors[ROLES];
    const operand *bias; // May be null. It has the output's shape.
} convolution;

// Both take any strides, but no empty tensor.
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
