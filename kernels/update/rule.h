// Makes two functions of the rule file that INSERT names.
//
// A rule file lists what the rule has:
//   OPTIONS       X(name, default, range)    hyperparameters
//   REQUIREMENTS  X(condition, message)      on the options together
//   STATES        X(name, condition)         arrays, held if the condition on the options is true
//   CARRIED       X(name)                    a tensor's doubles that last from step to step
//   SCALARS       X(name)                    constants of one step
// Then come its statements, in the overlap of C and WGSL: no pointers, casts or `?:`, whole numbers
// as literals, `let` and `var` to declare.
//   PER_STEP      once a tensor, in fp64: sets the scalars from the options and `step`, from 1
//   PER_ELEMENT   in fp32: changes `weight` and the states, given `gradient`
// States and carried values start at 0. Only + - * /, square_root, maximum and power may be used,
// as only they round alike on every backend.
#ifndef UPDATE_RULE_H
#define UPDATE_RULE_H

#include "update/tables.h"

#include INSERT

#define NAME_OPTION(name, initial, range) option_##name,
#define NAME_SCALAR(name) scalar_##name,
#define NAME_STATE(name, condition) state_##name,
#define NAME_CARRIED(name) carried_##name,
enum { OPTIONS(NAME_OPTION) SCALARS(NAME_SCALAR) VALUE_COUNT };
enum { STATES(NAME_STATE) STATE_COUNT };
enum { CARRIED(NAME_CARRIED) CARRIED_COUNT };

// By squaring. The libraries' pow differs between backends in the last bit.
FUNCTION double power(double base, double whole_exponent)
{
    double result = 1;
    for (i64 bits = (i64)whole_exponent; bits > 0; bits /= 2) {
        result *= bits % 2 ? base : 1;
        base *= base;
    }
    return result;
}

// NaN if either is.
FUNCTION float maximum(float a, float b)
{
    return a > b || a != a ? a : b;
}

#define let const real
#define var real

#define READ_OPTION(name, initial, range)                                                          \
    const real name = values[option_##name];                                                       \
    (void)(name);

#define READ_CARRIED(name) real name = tensor->carried[carried_##name];
#define CLEAR_SCALAR(name) real name = 0;
#define WRITE_CARRIED(name) tensor->carried[carried_##name] = name;
#define WRITE_OPTION(name, initial, range) result->values[option_##name] = (float)(name);
#define WRITE_SCALAR(name) result->values[scalar_##name] = (float)(name);

// Counts a step for the tensor, and derives the step's constants from its group's options.
FUNCTION void rule_advance(GLOBAL const double *values, GLOBAL progress *tensor,
                           GLOBAL coefficients *result)
{
    typedef double real;
    const real step = (real)++tensor->steps;
    (void)step;
    OPTIONS(READ_OPTION)
    CARRIED(READ_CARRIED)
    SCALARS(CLEAR_SCALAR)
#define PER_STEP
#include INSERT
#undef PER_STEP
    CARRIED(WRITE_CARRIED)
    OPTIONS(WRITE_OPTION)
    SCALARS(WRITE_SCALAR)
}

#define READ_SCALAR(name) const real name = values[scalar_##name];
#define READ_STATE(name, condition) real name = state[state_##name];
#define WRITE_STATE(name, condition) state[state_##name] = name;

// Updates one element's `state`, and returns its new weight.
FUNCTION float rule_apply(const float *values, float weight, float gradient, float *state)
{
    typedef float real;
    OPTIONS(READ_OPTION)
    SCALARS(READ_SCALAR)
    STATES(READ_STATE)
#define PER_ELEMENT
#include INSERT
#undef PER_ELEMENT
    STATES(WRITE_STATE)
    return weight;
}

// What the kernel that advances the tensors does for one of them.
FUNCTION void advance_tensor(GLOBAL const segment *part, GLOBAL const step_settings *settings,
                             GLOBAL const verdict *decided, u64 gradients, GLOBAL progress *tensor,
                             GLOBAL coefficients *result)
{
    result->active = decided->applies && gradients > 0;
    if (result->active) {
        result->gradient_factor = (float)decided->gradient_factor;
        GLOBAL const double *groups = (GLOBAL const double *)(settings + 1);
        rule_advance(groups + part->group * MAX_OPTIONS, tensor, result);
    }
}

#endif
