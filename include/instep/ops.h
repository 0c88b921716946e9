// Tensor operations, for forward and backward passes that never leave the device.
//
// All follow one convention, unless a call says otherwise:
// - Streams. The first argument is the stream, or the device, to queue the work on. Then come the
//   settings that choose the operation, the inputs, and the outputs, whose memory is the caller's.
//   Room that a call needs beside them comes from the device's pool.
// - Shapes. An output has just the shape of the result. Tensors may be empty. A negative axis
//   counts from the end. A row is the last dimension. A complex number is a last dimension of 2.
// - Strides. Any tensor may have them: see <instep/ops/views.h>. What a kernel or a library cannot
//   take as it lies is copied, on the device. No two elements of an output may share memory.
// - Types. "Floats" are fp64, fp32, bf16 and fp16. Arithmetic on the 16-bit ones is in fp32, and
//   the result is rounded once. Indexes are int64 or int32. Masks are uint8, and 0 is false.
// - Overlap. An output overlaps no other tensor of the call. Where a call works "in place", it may
//   also be the very same elements as an input.
// - Bits. The same call on the same model of device gives the same bits, whatever the number of
//   threads and wherever the tensors lie.
// - A type or an operation that the backend lacks is INSTEP_ERROR_UNSUPPORTED. Nothing is ever sent
//   through the host instead. A vendor's library that is missing is INSTEP_ERROR_UNAVAILABLE.
// - The first call of a kind builds its kernel or loads its library, which takes a moment.
#ifndef INSTEP_OPS_H
#define INSTEP_OPS_H

#include <instep/ops/attention.h>
#include <instep/ops/convolution.h>
#include <instep/ops/elementwise.h>
#include <instep/ops/fft.h>
#include <instep/ops/gemm.h>
#include <instep/ops/indexing.h>
#include <instep/ops/reductions.h>
#include <instep/ops/solvers.h>
#include <instep/ops/sparse.h>
#include <instep/ops/transformer.h>
#include <instep/ops/views.h>

#endif
