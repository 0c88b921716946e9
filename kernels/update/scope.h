// What a rule's statements for a whole tensor see and change.
#ifndef UPDATE_SCOPE_H
#define UPDATE_SCOPE_H

#include "update/tables.h"

typedef struct tensor_scope {
    double step;  // From 1.
    double fresh; // 1 in the first step, and in the first after the weights were changed.
    double elements;
    double dims;
    double rows;
    double columns;
    double epsilon;          // Of the arithmetic on elements.
    double norms[MAX_NORMS]; // Those that the last pass took.
    double carried[MAX_CARRIED];
    double values[MAX_RULE_VALUES]; // Before the first pass, all but the options are 0.
} tensor_scope;

#endif
