// What all attention kernels share. In every pass a group owns a block of rows of one side, queries
// or keys, and sweeps over the rows of the other. No sum crosses groups, so none needs an atomic.
//
// A row of either side has a probe and a payload: a key and its value, or a query and its output's
// gradient. That makes the passes alike:
//
//   weights = softmax(scale own probes . swept probes)          over the keys
//   slopes = weights (own payloads . swept payloads - offset)   offset = output . its gradient
//   payload sums = weights swept payloads                       the output, or the values' gradient
//   probe sums = scale slopes swept probes                      the queries' or the keys' gradient
#ifndef OPS_ATTENTION_SWEEP_H
#define OPS_ATTENTION_SWEEP_H

#include "types.h"

// A pass is a set of these.
#define SUMS_PAYLOADS 1
#define SUMS_PROBES 2
#define OWNS_KEYS 4

#define PASS_OUTPUT SUMS_PAYLOADS
#define PASS_QUERIES SUMS_PROBES
#define PASS_VALUES (OWNS_KEYS | SUMS_PAYLOADS)
#define PASS_KEYS (OWNS_KEYS | SUMS_PROBES)
#define PASS_KEYS_AND_VALUES (OWNS_KEYS | SUMS_PROBES | SUMS_PAYLOADS)

// A kernel's memories, in order. PASS_QUERIES reads the output as PAYLOAD_SUMS. For the passes that
// own keys, it writes two NOTES a query: its log sum, and its offset.
enum { OWN_PROBES, OWN_PAYLOADS, SWEPT_PROBES, SWEPT_PAYLOADS, PROBE_SUMS, PAYLOAD_SUMS, MATRICES };
enum { LOG_SUMS = MATRICES, NOTES, SWEEP_MEMORIES };

#define SWEEP_ARGUMENTS                                                                            \
    MEMORY(own_probes), MEMORY(own_payloads), MEMORY(swept_probes), MEMORY(swept_payloads),        \
        MEMORY(probe_sums), MEMORY(payload_sums), MEMORY(log_sums), MEMORY(notes),                 \
        const sweep_parameters job

typedef struct sweep_parameters {
    i64 strides[MATRICES][3]; // Of the batch, the heads and the rows. A row is dense.
    i64 all_own_heads;        // Of the whole batch.
    i64 bundle;               // So many heads are under way together.
    i64 heads;
    i64 sharing; // The heads for each key head.
    i64 own_heads;
    double scale;
    i32 own_rows;
    i32 swept_rows;
    i32 reach; // Query q sees the keys up to q + reach.
    i32 width;
    i32 type;
    i32 pass;
    i32 keeps_log_sums;
    i32 unused;
} sweep_parameters;

// The swept rows that an own row sees, or is seen by: from the first, up to the end.

FUNCTION int first_seen(const sweep_parameters *job, int pass, int row)
{
    return pass & OWNS_KEYS && row > job->reach ? row - job->reach : 0;
}

FUNCTION int end_of_seen(const sweep_parameters *job, int pass, int row)
{
    const int end = row + job->reach + 1;
    return pass & OWNS_KEYS || end > job->swept_rows ? job->swept_rows : end;
}

FUNCTION bool is_seen(const sweep_parameters *job, int pass, int row, int swept_row)
{
    return swept_row >= first_seen(job, pass, row) && swept_row < end_of_seen(job, pass, row);
}

// One group's work.
typedef struct share {
    i64 batch;
    i64 head;
    i64 first_swept_head;
    i64 swept_heads;
    int row;
    int rows; // That are left from `row` on, which may be more than a block.
    int first_swept_row;
    int end_of_swept_rows;
} share;

// The longest sweeps of a bundle start first, so that the short ones fill the gaps at its end.
FUNCTION share find_share(const sweep_parameters *job, int pass, int block_rows, i64 group)
{
    const int blocks = (job->own_rows + block_rows - 1) / block_rows;
    const i64 before = (i64)quotient(group, job->bundle * blocks) * job->bundle;
    const i64 left = job->all_own_heads - before;
    const i64 bundle = left < job->bundle ? left : job->bundle;
    const int turn = (int)quotient(group - before * blocks, bundle);
    const i64 head = before + (group - before * blocks - turn * bundle);

    share own;
    own.batch = (i64)quotient(head, job->own_heads);
    own.head = head - own.batch * job->own_heads;
    own.first_swept_head =
        pass & OWNS_KEYS ? own.head * job->sharing : (i64)quotient(own.head, job->sharing);
    own.swept_heads = pass & OWNS_KEYS ? job->sharing : 1;
    own.row = (pass & OWNS_KEYS ? turn : blocks - 1 - turn) * block_rows;
    own.rows = job->own_rows - own.row;
    own.first_swept_row = first_seen(job, pass, own.row);
    own.end_of_swept_rows = end_of_seen(job, pass, own.row + block_rows - 1);
    return own;
}

// In elements, from the start of one of the matrices.
FUNCTION i64 row_start(const sweep_parameters *job, int matrix, i64 batch, i64 head, int row)
{
    return batch * job->strides[matrix][0] + head * job->strides[matrix][1] +
           row * job->strides[matrix][2];
}

// Its place among the log sums, or among the pairs of notes.
FUNCTION i64 query_index(const sweep_parameters *job, int pass, i64 batch, i64 head, int query)
{
    return (batch * job->heads + head) * (pass & OWNS_KEYS ? job->swept_rows : job->own_rows) +
           query;
}

#endif
