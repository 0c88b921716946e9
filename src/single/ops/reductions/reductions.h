// What other operations use of reductions and scans. The operands have been checked, and are as
// <instep/ops/reductions.h> says. An axis is not negative.
#pragma once

#include "single/ops/launch.h"
#include "single/ops/operand.h"

#include <instep/ops/reductions.h>

// `axis` may be INSTEP_ALL_AXES. Of the output's shape, only the count and the order matter.
instep_status reductions_reduce(instep_stream *stream, instep_reduction reduction, int32_t axis,
                                const operand *input, const operand *output);

// The same for the places of INSTEP_MAX or INSTEP_MIN.
instep_status reductions_search(instep_stream *stream, instep_reduction extreme, int32_t axis,
                                const operand *input, const operand *indexes);

// Both of those, of an input that is not empty.
instep_status reduce_on_webgpu(instep_stream *stream, instep_reduction reduction, bool is_search,
                               int32_t axis, const operand *input, const operand *output);

instep_status reductions_scan(instep_stream *stream, instep_reduction reduction,
                              instep_scan_kind kind, int32_t axis, const operand *input,
                              const operand *output);

// `mask` has the shape of `input`.
instep_status reductions_select(instep_stream *stream, const operand *mask, const operand *input,
                                const operand *output, const operand *count);

void reductions_visit_kernels(kernel_visitor *visit);
