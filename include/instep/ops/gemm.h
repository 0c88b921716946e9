// Products of matrices, with the conventions of <instep/ops.h>.
#ifndef INSTEP_OPS_GEMM_H
#define INSTEP_OPS_GEMM_H

#include <instep/device.h>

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

#endif
