// What an element-wise launch does, and where its operands' elements lie.
#ifndef OPS_ELEMENTWISE_WALK_H
#define OPS_ELEMENTWISE_WALK_H

#include "types.h"

// clang-format off
enum {
    // As in instep_unary_operation, instep_binary_operation and instep_comparison.
    DO_NEGATE = 1, DO_ABS, DO_SIGN, DO_SQUARE, DO_RECIPROCAL, DO_SQRT, DO_RSQRT, DO_EXP, DO_EXPM1,
    DO_LOG, DO_LOG1P, DO_SIN, DO_COS, DO_TAN, DO_ERF, DO_FLOOR, DO_CEIL, DO_ROUND, DO_TRUNCATE,
    DO_RELU, DO_SIGMOID, DO_TANH, DO_GELU, DO_GELU_TANH, DO_SILU,
    DO_ADD = 101, DO_SUBTRACT, DO_MULTIPLY, DO_MINIMUM, DO_MAXIMUM, DO_DIVIDE, DO_POWER,
    DO_EQUAL = 201, DO_NOT_EQUAL, DO_LESS, DO_LESS_EQUAL, DO_GREATER, DO_GREATER_EQUAL,

    DO_COPY = 301, DO_FILL, DO_SCALE, DO_WHERE, DO_MASKED_FILL,
};
// clang-format on

// Only activations have the other forms.
enum { FORM_PLAIN, FORM_BACKWARD, FORM_GATE, FORM_GATE_BACKWARD };

// The slots of the operands: the inputs a, b and c, and then two outputs.
enum { MAP_INPUTS = 3, MAP_OUTPUTS = 2, MAP_SLOTS = MAP_INPUTS + MAP_OUTPUTS, WALK_DIMS = 8 };

// The fastest dimension comes first, and those that are evenly spaced have been merged.
typedef struct walk {
    i64 count;
    i64 dims;
    i64 shape[WALK_DIMS];
    i64 strides[MAP_SLOTS][WALK_DIMS];
} walk;

typedef struct map_parameters {
    walk places;
    u64 scalar; // The bits of a value in the type of the arithmetic.
    // For the CPU. A compiled kernel has them as constants.
    i32 operation;
    i32 form;
    i32 types[MAP_SLOTS + 1]; // 0 for an empty slot. The last only pads.
} map_parameters;

// A group of the CPU's takes MAP_HOST_ELEMENTS, and a thread of a device's MAP_TURNS packs.
enum { MAP_THREADS = 256, MAP_HOST_ELEMENTS = 2048, TRANSPOSE_TILE = 64 };
#define MAP_TURNS(pack_elements) ((pack_elements) == 1 ? 4 : 2)

#endif
