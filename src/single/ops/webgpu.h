// What the operations share on WebGPU and Metal. Their kernels include kernels/ops/elements.wgsl.
#pragma once

#include "single/ops/launch.h"
#include "single/ops/workspace.h"

enum {
    WGSL_TYPES = TAKES_ANY & ~(TAKES_FP64 | TAKES_INT64), // It has no arithmetic in 64 bits.
    WGSL_THREADS = 256,                                   // In a group, which every device allows.
};

// The memories of elements.wgsl. Those before the outputs are only read.
enum { WGSL_OUTPUT = 3, WGSL_SECOND_OUTPUT, WGSL_MEMORIES };

static inline bool is_webgpu(const instep_device *device)
{
    return device->backend->compiles_wgsl;
}

// The lanes of a team of teams.wgsl that takes `length` elements: a power of two, up to `most`.
uint32_t wgsl_lanes(int64_t length, int64_t most);

// ---- A kernel reaches only so much of each memory

// Always true on the other backends.
static inline bool is_in_reach(const instep_device *device, int64_t bytes)
{
    return device->root->largest_binding == 0 || bytes <= device->root->largest_binding;
}

// The elements from the first to the last. No side is 0.
int64_t strided_span(int dims, const int64_t *shape, const int64_t *strides);

// The dimension that adds most to that.
int widest_dim(int dims, const int64_t *shape, const int64_t *strides);

// As workspace_make_dense(), but it refuses an operand that would still be beyond reach.
instep_status wgsl_make_dense(workspace *room, operand_use use, operand *replaced);
