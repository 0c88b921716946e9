// Reductions and scans, with the conventions of <instep/ops.h>.
#ifndef INSTEP_OPS_REDUCTIONS_H
#define INSTEP_OPS_REDUCTIONS_H

#include <instep/device.h>

enum { INSTEP_ALL_AXES = INT32_MAX };

// Along one axis, or INSTEP_ALL_AXES. `output` lacks what is reduced, or has it with a length of 1.
// It may be another type of float than `input`.
INSTEP_API instep_status instep_reduce(instep_stream *stream, instep_reduction reduction,
                                       int32_t axis, const instep_tensor *input,
                                       const instep_tensor *output);

// Where each row is largest, as int64. Of equals the first wins, and a NaN beats any number.
INSTEP_API instep_status instep_argmax(instep_device *device, const instep_tensor *input,
                                       const instep_tensor *indexes);

INSTEP_API instep_status instep_bias_backward(instep_device *device,
                                              const instep_tensor *output_gradient,
                                              const instep_tensor *bias_gradient);

#endif
