// Reading and writing by index, with the conventions of <instep/ops.h>.
#ifndef INSTEP_OPS_INDEXING_H
#define INSTEP_OPS_INDEXING_H

#include <instep/device.h>

// output[...] = table[indexes[...]], where `table` is [entries, width].
INSTEP_API instep_status instep_embedding(instep_stream *stream, const instep_tensor *table,
                                          const instep_tensor *indexes,
                                          const instep_tensor *output);

// Writes all of `table_gradient`: each entry gets the sum of its rows, or zeros.
INSTEP_API instep_status instep_embedding_backward(instep_stream *stream,
                                                   const instep_tensor *indexes,
                                                   const instep_tensor *output_gradient,
                                                   const instep_tensor *table_gradient);

// Operations do not wait for the device, so they cannot refuse an index that only it can see.
// If any has met one out of range since the last check, this is INSTEP_ERROR_ARGUMENT, and the
// message names one of them. It covers every stream that this one has waited for. Blocks.
INSTEP_API instep_status instep_check_indexes(instep_stream *stream);

#endif
