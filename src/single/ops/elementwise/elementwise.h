// What other operations use of the element-wise ones. The operands have been checked, and have one
// shape.
#pragma once

#include "single/ops/launch.h"
#include "single/ops/operand.h"

instep_status elementwise_copy(instep_stream *stream, const operand *input, const operand *output);
instep_status elementwise_fill(instep_stream *stream, double value, const operand *output);
instep_status elementwise_scale(instep_stream *stream, double factor, const operand *input,
                                const operand *output);
instep_status elementwise_add(instep_stream *stream, const operand *left, const operand *right,
                              const operand *output);

void elementwise_visit_kernels(kernel_visitor *visit);
