// A built-in rule's statements, compiled for the CPU. The build includes this once for each rule
// and REAL_TYPE, with INSERT naming the rule's code and RULE_NAME the host_rule to define.
#include "single/rules/rules.h"
#include "single/runtime/host_kernel.h"
#include "single/update/host/block.h"

#include "update/rule.h"

FUNCTION void apply_pass(int pass, host_block block, int64_t first, int64_t end)
{
    // A copy, which the compiler knows that no store can change.
    real values[MAX_RULE_VALUES];
    memcpy(values, block.values, sizeof values);
    real *const *arrays = block.arrays;
    INDEPENDENT_ITERATIONS
    for (int64_t i = first; i < end; i++) {
        element it = {
            .weight = arrays[ARRAY_WEIGHTS][i],
            .gradient = arrays[ARRAY_GRADIENT][i] * block.gradient_factor,
            .direction = arrays[ARRAY_DIRECTION][i],
        };
        for (int s = 0; s < MAX_STATES; s++) {
            it.state[s] = arrays[ARRAY_STATE + s][i];
        }
        rule_per_element(pass, values, &it);
        if (rule_writes(pass) & ARRAY_BIT(ARRAY_WEIGHTS)) {
            arrays[ARRAY_WEIGHTS][i] = it.weight;
        }
        if (rule_writes(pass) & ARRAY_BIT(ARRAY_DIRECTION)) {
            arrays[ARRAY_DIRECTION][i] = it.direction;
        }
        for (int s = 0; s < MAX_STATES; s++) {
            if (pass != PASS_EVALUATE && rule_writes(pass) & ARRAY_BIT(ARRAY_STATE + s)) {
                arrays[ARRAY_STATE + s][i] = it.state[s];
            }
        }
        for (int n = 0; n < rule_norms(pass); n++) {
            block.squares[n][i] = it.norms[n] * it.norms[n];
        }
    }
}

// Each pass gets a loop of its own.
FUNCTION void apply_to_elements(const host_launch *launch, int64_t first, int64_t end)
{
    _Static_assert(MAX_PASSES == 3, "there is a branch for each pass");
    const host_block *block = launch->parameters;
    if (block->pass == 0) {
        apply_pass(0, *block, first, end);
    } else if (block->pass == 1) {
        apply_pass(1, *block, first, end);
    } else if (block->pass == 2) {
        apply_pass(2, *block, first, end);
    } else if (block->pass == PASS_EVALUATE) {
        apply_pass(PASS_EVALUATE, *block, first, end);
    }
}

HOST_KERNEL(per_element, apply_to_elements);

const host_rule RULE_NAME = {rule_per_tensor, per_element};
