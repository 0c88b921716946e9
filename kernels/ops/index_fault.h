// Where kernels note an index out of range, for the host to find when it next looks.
#ifndef OPS_INDEX_FAULT_H
#define OPS_INDEX_FAULT_H

#include "prelude.h"

// Who met it. The host has a phrase for each.
enum {
    FAULT_OF_CROSS_ENTROPY,
    FAULT_OF_EMBEDDING,
    FAULT_OF_EMBEDDING_BACKWARD,
    FAULT_OF_GATHER,
    FAULT_OF_SCATTER,
    FAULT_OF_SCATTER_ADD,
    FAULT_OF_MASKED_SELECT,
    FAULT_OF_SPARSE_ROW,
    FAULT_OF_SPARSE_COLUMN,
    // These are not about an index, and give the record's numbers meanings of their own.
    FAULT_OF_SPARSE_OFFSET,
    FAULT_OF_SPARSE_COUNT,
    FAULT_OF_STRUCTURE,
};

typedef struct index_fault {
    u64 count;
    // Of the one that was counted first.
    i64 source;
    i64 position;
    i64 index;
    i64 limit;
} index_fault;

FUNCTION bool is_in_range(i64 index, i64 limit)
{
    return index >= 0 && index < limit;
}

FUNCTION void note_fault(GLOBAL index_fault *fault, int source, i64 position, i64 index, i64 limit)
{
    if (atomic_add_u64(&fault->count, (u64)1) == 0) {
        fault->source = source;
        fault->position = position;
        fault->index = index;
        fault->limit = limit;
    }
}

#endif
