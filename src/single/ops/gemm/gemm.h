// What other operations use of the matrix product.
#pragma once

#include "single/ops/operand.h"

#include <instep/ops/gemm.h>

// As instep_gemm(), for operands that would pass its checks. It loads the library, and its
// messages name the operation of `c`.
instep_status gemm_multiply(instep_stream *stream, uint32_t flags, double alpha, const operand *a,
                            const operand *b, double beta, const operand *c);
