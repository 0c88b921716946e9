// Where each stack of matrices keeps its lines, and how the work on it is cut into groups.
#pragma once

#include "single/update/state.h"

#include "adafactor/tables.h"

#define ADAFACTOR_RULE "adafactor"

typedef struct stack_layout {
    // In the order of the parameters. So a later commit only adds to the arrays of lines.
    matrix_stack *stacks;
    int32_t count;
    int64_t words;
    // Tiles are numbered through the stacks of each of the sweep_types in turn.
    int64_t tiles;
    int64_t line_groups;

    // On the device: the stacks, and which of them each tile and each group of lines belongs to.
    instep_memory table;
    instep_memory tile_owners;
    instep_memory line_owners;
} stack_layout;

// For the tensors that follow the rule, and are factored. Free `stacks` even if this fails.
instep_status stack_layout_make(holdings *held, const update_tensor *tensors, int32_t count,
                                stack_layout *made);
