// Tensor operations, enough for a forward and a backward pass that never leave the device.
//
// Unless a call says otherwise:
// - Tensors are fp32, and may be empty. Any other type is INSTEP_ERROR_UNSUPPORTED.
// - A row is a tensor's last dimension. All the dimensions before it count the rows.
// - An output is either the very memory of an input of its shape and type, or overlaps none.
// - The same call on the same kind of device gives the same bits, whatever the number of threads
//   and wherever the tensors lie.
// - The first call builds its kernel or loads its library, which takes a moment.
#ifndef INSTEP_OPS_H
#define INSTEP_OPS_H

#include <instep/device.h>

// ---- Matrices

typedef enum instep_transpose {
    INSTEP_TRANSPOSE_NONE = 0,
    INSTEP_TRANSPOSE_A = 1,
    INSTEP_TRANSPOSE_B = 2,
    INSTEP_TRANSPOSE_BOTH = 3,
} instep_transpose;

// c = alpha a b + beta c, in true fp32. Once transposed, `a` is [m, k] and `b` is [k, n]; `c` is
// [m, n], and overlaps neither. With a beta of 0, what `c` held is ignored, even a NaN.
// It needs cuBLAS, CLBlast or OpenBLAS, by backend, and is INSTEP_ERROR_UNAVAILABLE without.
INSTEP_API instep_status instep_gemm(instep_device *device, instep_transpose transpose,
                                     double alpha, const instep_tensor *a, const instep_tensor *b,
                                     double beta, const instep_tensor *c);

// ---- Element by element

// Among fp64, fp32, bf16 and fp16, rounding once: to nearest, and ties to even. What is too large
// becomes an infinity. Equal types make a copy.
INSTEP_API instep_status instep_cast(instep_device *device, const instep_tensor *input,
                                     const instep_tensor *output);

// input * factor. `factor` has one element, and is read on the device, as a loss scale must be.
INSTEP_API instep_status instep_scale(instep_device *device, const instep_tensor *input,
                                      const instep_tensor *factor, const instep_tensor *output);

// max(input, 0). A NaN stays one.
INSTEP_API instep_status instep_relu(instep_device *device, const instep_tensor *input,
                                     const instep_tensor *output);

// Takes the forward pass's output, so that pass can work in place. The slope at 0 is 0.
INSTEP_API instep_status instep_relu_backward(instep_device *device, const instep_tensor *output,
                                              const instep_tensor *output_gradient,
                                              const instep_tensor *input_gradient);

// ---- Row by row

// Adds the vector `bias` to every row.
INSTEP_API instep_status instep_bias_add(instep_device *device, const instep_tensor *input,
                                         const instep_tensor *bias, const instep_tensor *output);

// The sum of the rows; zeros if there are none. The input's gradient is `output_gradient` itself.
INSTEP_API instep_status instep_bias_backward(instep_device *device,
                                              const instep_tensor *output_gradient,
                                              const instep_tensor *bias_gradient);

// Each row's loss, -log(softmax(row)[label]), and the gradient of `scale` times their sum.
// `labels` is int64; it and `losses` have one element a row. `logits_gradient` may be null.
//
// A label that is not a column makes its row's loss and gradient NaN, and is reported by the next
// instep_check_indexes().
INSTEP_API instep_status instep_cross_entropy(instep_device *device, const instep_tensor *logits,
                                              const instep_tensor *labels, double scale,
                                              const instep_tensor *losses,
                                              const instep_tensor *logits_gradient);

// Where each row is largest, as int64. Of equals the first wins, and a NaN beats any number.
INSTEP_API instep_status instep_argmax(instep_device *device, const instep_tensor *input,
                                       const instep_tensor *indexes);

// Operations do not wait for the device, so they cannot refuse an index that only it can see.
// If any has met one out of range since the last check, this is INSTEP_ERROR_ARGUMENT, and the
// message names one of them. It covers every stream that this one has waited for. Blocks.
INSTEP_API instep_status instep_check_indexes(instep_device *device);

#endif
