// How a language spells the statements of one kind of section. writer.c does the rest.
#pragma once

#include "single/rules/expression.h"

#include <stdio.h>

typedef struct wrapping {
    const char *before;
    const char *after;
} wrapping;

typedef struct dialect {
    // What comes before the name in a declaration.
    const char *number;
    const char *truth;
    const char *variable;
    const char *line;   // Before the number of a line in the rule.
    const char *pass;   // The name of the pass's number.
    const char *scope;  // Before a field of the tensor_scope or the element.
    wrapping value;     // Around the index of an option or a constant.
    wrapping as_number; // Makes a truth 1 or 0.
    wrapping as_truth;  // Makes a number true unless it is 0.
    void (*write_number)(FILE *out, const term *number);
    // The function for an operator or a call, or null to spell it as C does. May be null.
    const char *(*function_for)(const term *applied);
} dialect;

extern const dialect c_per_tensor;
extern const dialect c_per_element;
extern const dialect wgsl_per_element;
