// The programs that calculator.wgsl runs, and that src/single/calculator/ makes.
#ifndef CALCULATOR_INSTRUCTIONS_H
#define CALCULATOR_INSTRUCTIONS_H

#include "prelude.h"

// Each register holds a double. A truth is 1 or 0, and all but 0 counts as true.
enum {
    REGISTERS = 96,
    // In a group, whose registers fill most of the 16 KiB that it is sure of.
    CALCULATOR_THREADS = 16,
    IMMEDIATE = 255, // In place of an operand's register: the instruction's number.
};

enum {
    DO_STOP, // With the left operand as the program's result.
    DO_JUMP_UNLESS,
    DO_COPY,
    DO_NEGATE,
    DO_OR,
    DO_AND,
    DO_EQUAL,
    DO_UNEQUAL,
    DO_LESS,
    DO_AT_MOST,
    DO_ADD,
    DO_SUBTRACT,
    DO_MULTIPLY,
    DO_DIVIDE,
    DO_SQUARE_ROOT,
    DO_TRUNCATE,
    // As the functions in portable_math.h.
    DO_TWO_TO_THE,
    DO_EXPONENT_OF,
    DO_TIMES_WHOLE_POWER, // Its third operand is what the result's register holds.
};

typedef struct instruction {
    u8 operation;
    u8 result;
    u8 left;
    u8 right;
    u32 jump; // The instruction to go on from.
    double number;
} instruction;

#endif
