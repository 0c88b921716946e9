// The code of one rule, and all that it may use. `real` is the type of the arithmetic on elements.
//
// INSERT stands for what src/single/rules/ makes of the rule's text:
//   RULE_VALUES                          how many options and constants it has
//   rule_writes(pass), rule_norms(pass)  as in a pass_plan
//   rule_per_tensor(pass, tensor)        the statements that come before that pass
//   rule_per_element(pass, values, it)   the pass, which may also be PASS_EVALUATE
// For a pass that the rule does not have, they give 0 and do nothing.
#ifndef UPDATE_RULE_H
#define UPDATE_RULE_H

#include "portable_math.h"
#include "update/formats.h"
#include "update/scope.h"

typedef struct element {
    real weight;
    real gradient;
    real direction;
    real state[MAX_STATES];
    real norms[MAX_NORMS]; // The pass takes the norm of what it leaves in each.
} element;

// Macros, as they serve both precisions. The first two give NaN if either value is.
#define maximum(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define minimum(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define absolute(a) ((a) < 0 ? -(a) : (a))
#undef sign // OpenCL has one, which loses a NaN.
#define sign(a) ((a) > 0 ? 1 : (a) < 0 ? -1 : (a))

#include INSERT

#endif
