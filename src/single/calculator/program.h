// WGSL has no doubles. So the C that works out a rule's constants or a schedule's value is compiled
// here, into a program for kernels/calculator/calculator.wgsl, and is not written a second time.
//
// That C is a small part of the language:
//   - Every value is held as a double, so no integer may be divided by another.
//   - The statements are declarations, assignments, if, for, while, return, and switch without
//     break. An expression changes nothing.
//   - FUNCTIONs and macros are inlined. An enum's members count from 0.
//   - `pointer->field`, with a number as its index if it has one, is a register that is given.
#pragma once

#include "base/status.h"

#include "calculator/instructions.h"

#include <stddef.h>

// A software driver ends a thread's loops after 65,535 turns, and no more than this stays within.
enum { MAX_INSTRUCTIONS = 4096 };

// A parameter or a field that the kernel puts in a register before the program starts.
typedef struct given_name {
    const char *name;
    int first_register;
} given_name;

#define GIVEN_FIELD(type, field)                                                                   \
    {                                                                                              \
#field, offsetof(type, field) / sizeof(double)                                             \
    }

typedef struct program_source {
    const char *files[4]; // Under kernels/. What they include is not read.
    const char *text;     // More of it, or null.
    const char *function;
    const given_name *givens;
    int given_count;
    int given_registers; // The program leaves these alone, but where it assigns to a field.
} program_source;

typedef struct program {
    instruction *instructions;
    int64_t bytes;
} program;

// Free the instructions, even if it fails.
instep_status program_compile(const program_source *source, program *compiled);
