// Chooses and launches the kernels of attention.
#pragma once

#include "single/ops/launch.h"
#include "single/ops/workspace.h"

// The tensors of a call. The first four have the shape of the queries, the next that of the keys.
enum {
    QUERIES,
    OUTPUT,
    OUTPUT_GRADIENT,
    QUERIES_GRADIENT,
    KEYS,
    VALUES,
    KEYS_GRADIENT,
    VALUES_GRADIENT,
    QUERY_LOG_SUMS,
    ATTENTION_TENSORS,
};

// A call that has been checked. A tensor that it lacks is all zeros.
typedef struct attention_call {
    operand tensors[ATTENTION_TENSORS];
    unsigned written; // A bit for each tensor.
    double scale;
    bool is_causal;
} attention_call;

instep_status attention_run(workspace *room, attention_call *call);

void attention_visit_kernels(kernel_visitor *visit);
