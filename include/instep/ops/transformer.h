// A transformer's operations on rows, with the conventions of <instep/ops.h>. They work in place.
// Its others are in attention.h, elementwise.h, gemm.h and indexing.h.
#ifndef INSTEP_OPS_TRANSFORMER_H
#define INSTEP_OPS_TRANSFORMER_H

#include <instep/device.h>

INSTEP_API instep_status instep_softmax(instep_stream *stream, const instep_tensor *input,
                                        const instep_tensor *output);

INSTEP_API instep_status instep_softmax_backward(instep_stream *stream, const instep_tensor *output,
                                                 const instep_tensor *output_gradient,
                                                 const instep_tensor *input_gradient);

// row / sqrt(mean(row^2) + epsilon) * weight.
INSTEP_API instep_status instep_rms_norm(instep_stream *stream, double epsilon,
                                         const instep_tensor *input, const instep_tensor *weight,
                                         const instep_tensor *output);

// `residual_gradient` is added to the input's, as a residual connection needs. It may be null.
INSTEP_API instep_status instep_rms_norm_backward(
    instep_stream *stream, double epsilon, const instep_tensor *input, const instep_tensor *weight,
    const instep_tensor *output_gradient, const instep_tensor *residual_gradient,
    const instep_tensor *input_gradient, const instep_tensor *weight_gradient);

// Which two elements of a row turn together.
typedef enum instep_rope_pairs {
    INSTEP_ROPE_HALVES = 1,     // i and i + width / 2, as in transformers' Llama.
    INSTEP_ROPE_NEIGHBOURS = 2, // 2 i and 2 i + 1.
} instep_rope_pairs;

// Turns each pair (a, b) into (a cos - b sin, a sin + b cos). `input` is [..., width]. `cosines`
// and `sines` are fp32, and are broadcast to [..., width / 2].
INSTEP_API instep_status instep_rope(instep_stream *stream, instep_rope_pairs pairs,
                                     const instep_tensor *input, const instep_tensor *cosines,
                                     const instep_tensor *sines, const instep_tensor *output);

INSTEP_API instep_status instep_rope_backward(instep_stream *stream, instep_rope_pairs pairs,
                                              const instep_tensor *output_gradient,
                                              const instep_tensor *cosines,
                                              const instep_tensor *sines,
                                              const instep_tensor *input_gradient);

// Each row's loss, -log(softmax(row)[label]), and the gradient of `scale` times their sum.
// `labels` and the fp32 `losses` have one element a row. `logits_gradient` may be null.
//
// A label that is not a column makes its row's loss and gradient NaN, and is reported by the next
// instep_check_indexes().
INSTEP_API instep_status instep_cross_entropy(instep_device *device, const instep_tensor *logits,
                                              const instep_tensor *labels, double scale,
                                              const instep_tensor *losses,
                                              const instep_tensor *logits_gradient);

#endif
