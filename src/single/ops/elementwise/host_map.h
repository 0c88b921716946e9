// The CPU's twin of kernels/ops/elementwise/map.cl, for arithmetic in NUMBER. A strip of each input
// is converted, then worked on, then stored. So the loops grow with the sum of the numbers of types
// and operations, and not with their product.
#pragma once

#include "base/arithmetic.h"
#include "single/ops/elementwise/host_strips.h"

#include <tgmath.h>

#include "ops/elementwise/maths.h"

// These get loops of their own, which can be vectorised.
#if NUMBER == FP32
// clang-format off
#define COMMON_OPERATIONS(X)                                                                       \
    X(DO_COPY, FORM_PLAIN) X(DO_FILL, FORM_PLAIN) X(DO_SCALE, FORM_PLAIN) X(DO_WHERE, FORM_PLAIN)  \
    X(DO_ADD, FORM_PLAIN) X(DO_SUBTRACT, FORM_PLAIN) X(DO_MULTIPLY, FORM_PLAIN)                    \
    X(DO_DIVIDE, FORM_PLAIN) X(DO_RELU, FORM_PLAIN) X(DO_RELU, FORM_BACKWARD)
// clang-format on
#else
#define COMMON_OPERATIONS(X) X(DO_COPY, FORM_PLAIN) X(DO_ADD, FORM_PLAIN) X(DO_MULTIPLY, FORM_PLAIN)
#endif

FUNCTION void apply_run(int operation, int form, number scalar, i64 count, number strips[][STRIP])
{
    for (i64 i = 0; i < count; i++) {
        const results made =
            apply(operation, form, strips[0][i], strips[1][i], strips[2][i], scalar);
        strips[MAP_INPUTS][i] = made.first;
        if (form == FORM_GATE_BACKWARD) {
            strips[MAP_INPUTS + 1][i] = made.second;
        }
    }
}

#define APPLY_IF(known_operation, known_form)                                                      \
    if (operation == (known_operation) && form == (known_form)) {                                  \
        apply_run(known_operation, known_form, scalar, count, strips);                             \
        return;                                                                                    \
    }

FUNCTION void apply_strip(int operation, int form, number scalar, i64 count, number strips[][STRIP])
{
    COMMON_OPERATIONS(APPLY_IF)
    apply_run(operation, form, scalar, count, strips);
}

// Where each operand has element `index`.
FUNCTION void find_starts(const host_launch *launch, i64 index, char **starts)
{
    const map_parameters *parameters = launch->parameters;
    const walk *places = &parameters->places;
    i64 offsets[MAP_SLOTS] = {0};
    for (int dim = 0; dim < places->dims; dim++) {
        for (int slot = 0; slot < MAP_SLOTS; slot++) {
            offsets[slot] += index % places->shape[dim] * places->strides[slot][dim];
        }
        index /= places->shape[dim];
    }
    for (int slot = 0; slot < MAP_SLOTS; slot++) {
        const int type = parameters->types[slot];
        starts[slot] = type ? (char *)launch->memory[slot] + offsets[slot] * type_size(type) : NULL;
    }
}

FUNCTION void map_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const map_parameters *parameters = launch->parameters;
    const walk *places = &parameters->places;
    const number scalar = to_number(NUMBER, parameters->scalar);
    _Alignas(64) number strips[MAP_SLOTS][STRIP] = {{0}};

    const i64 stop = smaller(end * MAP_HOST_ELEMENTS, places->count);
    for (i64 index = first * MAP_HOST_ELEMENTS; index < stop;) {
        const i64 left_in_row = places->shape[0] - index % places->shape[0];
        const i64 count = smaller(smaller(stop - index, left_in_row), STRIP);
        char *starts[MAP_SLOTS];
        find_starts(launch, index, starts);
        for (int slot = 0; slot < MAP_INPUTS && starts[slot]; slot++) {
            load_strip(parameters->types[slot], starts[slot], places->strides[slot][0], count,
                       strips[slot]);
        }
        apply_strip(parameters->operation, parameters->form, scalar, count, strips);
        for (int slot = MAP_INPUTS; slot < MAP_SLOTS && starts[slot]; slot++) {
            store_strip(parameters->types[slot], starts[slot], places->strides[slot][0], count,
                        strips[slot]);
        }
        index += count;
    }
}
