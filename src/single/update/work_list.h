// Sorts tensors into as few launches as the backend allows, and makes the tables by which the
// kernels find them.
#pragma once

#include "single/update/state.h"
#include "single/update/step_kernels.h"

// The tensors of one variant.
typedef struct batch {
    update_variant variant;
    pass_plan plans[PASS_COUNT];
    const kernel *measure; // Null if it has no gradient array.
    const kernel *advance;
    instep_memory program;             // What `advance` runs, if it is WGSL.
    const kernel *updates[PASS_COUNT]; // Null for an empty plan.
} batch;

// Neighbours in a batch whose arrays have the same handles. Where handles are addresses, that is
// the whole batch.
typedef struct work_run {
    int32_t batch;
    u32 first_block;
    u32 end_block;
    void *handles[ARRAY_COUNT];
    int32_t first; // In `order`.
    int32_t end;
    bool is_idle; // In this step.
} work_run;

typedef struct work_list {
    update_tensor *tensors;
    int32_t tensor_count;
    batch *batches;
    int32_t batch_count;
    int32_t *order; // The tensors that have blocks, batch by batch.
    int32_t order_count;
    segment *segments; // For each tensor.
    work_run *runs;
    int32_t run_count;
    const bool *has_gradient; // As work_list_find_idle was last given it.
    u32 norm_slots;
    instep_memory owners; // On the device: each block's tensor.
} work_list;

// Takes over `tensors`, and builds their kernels. Call work_list_free even if this fails.
instep_status work_list_make(holdings *held, update_tensor *tensors, int32_t count,
                             work_list *list);

// Brings the segments and the runs up to date with the tensors' arrays. It allocates nothing.
void work_list_refresh(const instep_device *device, work_list *list);

// Marks the runs in which no tensor has a gradient. They must not be launched: the caller may have
// freed the buffer that their handle names.
void work_list_find_idle(work_list *list, const bool *has_gradient);

// The part of a run that has the tensors from `first` up to `end`. It may have no blocks.
work_run work_run_within(const work_list *list, const work_run *run, int32_t first, int32_t end);

void work_list_free(work_list *list);
