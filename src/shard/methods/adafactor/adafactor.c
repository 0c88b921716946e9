// Adafactor's matrices. Between the rule's first two passes, this brings the variances of their
// rows and columns up to date, and makes the factors of each one's direction.
//
// The variances are small, so every rank has them all. Only the sweeps are sharded.
#include "base/arithmetic.h"
#include "base/array.h"
#include "base/text.h"
#include "collective/transport.h"
#include "shard/methods/adafactor/kernels.h"
#include "shard/methods/adafactor/layout.h"
#include "shard/methods/method.h"

#include <stdlib.h>

typedef struct adafactor {
    holdings memory;
    stack_layout layout;
    const kernel *sweeps[SWEEP_KINDS];
    const kernel *lines;

    instep_memory variances;
    instep_memory scratch; // These two:
    instep_memory sums;
    instep_memory factors; // At first, the peaks.
} adafactor;

// ---- Set-up

// `count` of a stack's entries in the variances or the factors, from entry `first`.
static instep_memory entries_of(instep_memory array, const matrix_stack *stack, int64_t first,
                                int64_t count)
{
    return elements_of(array, INSTEP_INT32, stack->first_word + first * stack->words,
                       count * stack->words);
}

static instep_status build_kernels(adafactor *self)
{
    instep_device *device = self->memory.device;
    for (int32_t i = 0; i < self->layout.count; i++) {
        for (int kind = 0; kind < SWEEP_KINDS; kind++) {
            if (self->layout.stacks[i].gradient_type == sweep_types[kind] && !self->sweeps[kind]) {
                const kernel_request request = adafactor_kernel_request(kind);
                TRY(kernel_get(device, &request, &self->sweeps[kind]));
            }
        }
    }
    const kernel_request request = adafactor_kernel_request(LINES_KERNEL);
    return kernel_get(device, &request, &self->lines);
}

// The variances move at each commit, so that one launch reaches them all on any backend.
static instep_status allocate_lines(adafactor *self, const adafactor *previous)
{
    const int64_t bytes = self->layout.words * (int64_t)sizeof(u32);
    TRY(holdings_allocate(&self->memory, FOR_STATE, bytes, &self->variances));
    TRY(holdings_allocate(&self->memory, FOR_SCRATCH, 3 * bytes, &self->scratch));
    self->sums = memory_part(self->scratch, 0, 2 * bytes);
    self->factors = memory_part(self->scratch, 2 * bytes, bytes);
    if (!previous) {
        return INSTEP_OK;
    }
    return device_copy(self->memory.device, previous->variances,
                       memory_part(self->variances, 0, previous->variances.bytes));
}

static instep_status create(instep_optimizer *optimizer, update_tensor *tensors,
                            const void *previous, void **created)
{
    adafactor *self = NULL;
    TRY(NEW_ARRAY(self, 1));
    *created = self;
    self->memory.device = optimizer->device;
    TRY(stack_layout_make(&self->memory, tensors, optimizer->parameter_count, &self->layout));
    TRY(allocate_lines(self, previous));
    for (int32_t i = 0; i < self->layout.count; i++) {
        const matrix_stack *stack = &self->layout.stacks[i];
        update_tensor *tensor = &tensors[stack->tensor];
        tensor->variant.formats[ARRAY_STATE] = ABSENT;
        tensor->variant.formats[ARRAY_DIRECTION] = FACTORED;
        tensor->arrays[ARRAY_DIRECTION] = entries_of(self->factors, stack, 0, line_count(stack));
    }
    return self->layout.count > 0 ? build_kernels(self) : INSTEP_OK;
}

static void destroy(void *created)
{
    adafactor *self = created;
    holdings_trim(&self->memory, 0);
    free(self->layout.stacks);
    free(self);
}

// ---- The step

// Neighbouring stacks whose gradients have the same handle. Where handles are addresses, all do.
typedef struct sweep_run {
    void *handle;
    u32 first_tile;
    u32 tiles;
    int64_t gradient_bytes;
    bool has_gradient; // If none has, the caller may have freed the buffer.
} sweep_run;

static instep_status launch_run(const instep_optimizer *optimizer, const adafactor *self, int kind,
                                adafactor_phase phase, const sweep_run *run)
{
    const step_tables *tables = fused_step_tables(optimizer->update);
    const adafactor_launch launch = {phase, run->first_tile};
    const instep_memory memories[] = {
        self->layout.tile_owners, self->layout.table, tables->segments,
        tables->constants,        self->factors,      self->sums,
        {.handle = run->handle},
    };
    return kernel_launch(optimizer->device, self->sweeps[kind], run->has_gradient ? run->tiles : 0,
                         KERNEL_ARGUMENTS_MOVING(memories, launch, run->gradient_bytes));
}

static instep_status sweep_kind(const instep_optimizer *optimizer, const adafactor *self, int kind,
                                adafactor_phase phase)
{
    sweep_run run = {0};
    for (int32_t i = 0; i < self->layout.count; i++) {
        const matrix_stack *stack = &self->layout.stacks[i];
        if (stack->gradient_type != sweep_types[kind] || stack->tiles == 0) {
            continue;
        }
        const update_tensor *tensor = fused_step_tensor(optimizer->update, (int32_t)stack->tensor);
        void *handle = device_flatten(optimizer->device, tensor->arrays[ARRAY_GRADIENT]).handle;
        if (run.tiles == 0 || handle != run.handle) {
            TRY(launch_run(optimizer, self, kind, phase, &run));
            run = (sweep_run){.handle = handle, .first_tile = stack->first_tile};
        }
        run.tiles += stack->tiles;
        if (gradient_is_there(optimizer, stack->tensor)) {
            run.has_gradient = true;
            run.gradient_bytes += tensor->facts.count * format_size((int)stack->gradient_type);
        }
    }
    return launch_run(optimizer, self, kind, phase, &run);
}

static instep_status sweep_all(instep_optimizer *optimizer, const adafactor *self,
                               adafactor_phase phase)
{
    for (int kind = 0; kind < SWEEP_KINDS; kind++) {
        TRY(sweep_kind(optimizer, self, kind, phase));
    }
    if (!plan_is_sharded(&optimizer->layout)) {
        return INSTEP_OK;
    }
    const team *group = optimizer_group(optimizer);
    if (phase == PHASE_PEAKS) {
        return transport_reduce(group, ALL_REDUCE, INSTEP_INT32, INSTEP_MAX, self->factors,
                                self->factors);
    }
    return transport_reduce(group, ALL_REDUCE, INSTEP_INT64, INSTEP_SUM, self->sums, self->sums);
}

static instep_status launch_lines(const instep_optimizer *optimizer, const adafactor *self,
                                  adafactor_phase phase)
{
    const adafactor_launch launch = {.phase = phase};
    const instep_memory constants = fused_step_tables(optimizer->update)->constants;
    const instep_memory memories[] = {self->layout.line_owners, self->layout.table, constants,
                                      self->variances,          self->factors,      self->sums};
    return kernel_launch(optimizer->device, self->lines, self->layout.line_groups,
                         KERNEL_ARGUMENTS(memories, launch));
}

static instep_status after_pass(instep_optimizer *optimizer, void *created, int pass)
{
    const adafactor *self = created;
    if (pass != 0 || self->layout.count == 0) {
        return INSTEP_OK;
    }
    TRY(device_fill(optimizer->device, 0, self->scratch));
    TRY(sweep_all(optimizer, self, PHASE_PEAKS));
    TRY(sweep_all(optimizer, self, PHASE_SUMS));
    TRY(launch_lines(optimizer, self, PHASE_BLEND));
    TRY(launch_lines(optimizer, self, PHASE_MEANS));
    return launch_lines(optimizer, self, PHASE_FACTORS);
}

// ---- Looking inside

static int64_t bytes(const void *created, purpose use)
{
    const adafactor *self = created;
    return holdings_bytes(&self->memory, use);
}

static int64_t unsharded_state(const void *created)
{
    return bytes(created, FOR_STATE);
}

static int compare_with_stack(const void *number, const void *stack)
{
    return *(const int32_t *)number - (int32_t)((const matrix_stack *)stack)->tensor;
}

static bool array_at(const void *created, const parameter *owner, int index, method_array *found)
{
    const adafactor *self = created;
    const matrix_stack *stack =
        bsearch(&owner->number, self->layout.stacks, (size_t)self->layout.count, sizeof *stack,
                compare_with_stack);
    if (!stack || index > 1) {
        return false;
    }
    const int64_t rows = stacked_rows(stack);
    *found = (method_array){
        .dtype = stack->words == 2 ? INSTEP_FP64 : INSTEP_FP32,
        .memory = index == 0 ? entries_of(self->variances, stack, 0, rows)
                             : entries_of(self->variances, stack, rows, line_count(stack) - rows),
    };
    COPY_TEXT(found->name, index == 0 ? "row_var" : "col_var");
    return true;
}

const method adafactor_method = {
    .rule = ADAFACTOR_RULE,
    .create = create,
    .destroy = destroy,
    .after_pass = after_pass,
    .bytes = bytes,
    .unsharded_state = unsharded_state,
    .array_at = array_at,
    .arrays = ARRAYS_WHOLE,
};
