// FlashAttention-2, with the conventions of <instep/ops.h>. Its memory is linear in the sequence.
#ifndef INSTEP_OPS_ATTENTION_H
#define INSTEP_OPS_ATTENTION_H

#include <instep/device.h>

typedef struct instep_attention_options {
    uint64_t size;
    double scale;      // Of the scores. The default is 1 / sqrt(width).
    int64_t is_causal; // The last query sees every key, and each earlier one sees one fewer.
} instep_attention_options;

// softmax(scale queries keys') values. `queries` and `output` are [batch, heads, queries, width];
// `keys` and `values` are [batch, key heads, keys, width], where the key heads divide the heads.
// `log_sums` is fp32 [batch, heads, queries], for the backward pass. It and `options` may be null.
INSTEP_API instep_status instep_attention(instep_stream *stream,
                                          const instep_attention_options *options,
                                          const instep_tensor *queries, const instep_tensor *keys,
                                          const instep_tensor *values, const instep_tensor *output,
                                          const instep_tensor *log_sums);

INSTEP_API instep_status instep_attention_backward(
    instep_stream *stream, const instep_attention_options *options, const instep_tensor *queries,
    const instep_tensor *keys, const instep_tensor *values, const instep_tensor *output,
    const instep_tensor *log_sums, const instep_tensor *output_gradient,
    const instep_tensor *queries_gradient, const instep_tensor *keys_gradient,
    const instep_tensor *values_gradient);

#endif
