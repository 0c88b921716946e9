// torch.optim in plain fp64, written from its documentation. It shares nothing with the library.
//
// To add a rule, give it a function and a row in reference_rules.c, and a case in
// pytorch_cases.py. The scenarios then draw it, with all its options.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_OPTIONS = 12, MAX_ARRAYS = 6, OPTION_CHOICES = 4 };

typedef struct reference_group reference_group;
typedef struct reference_tensor reference_tensor;

// Lists of these end with one that has no name.
typedef struct setting {
    const char *name;
    double value;
} setting;

typedef struct rule_option {
    const char *name;
    double default_value;
    double choices[OPTION_CHOICES]; // What scenarios draw from.
    bool adds_state;                // When it is not zero.
} rule_option;

typedef struct reference_rule {
    const char *name;
    void (*update)(const reference_group *group, reference_tensor *tensor);
    bool (*accepts)(const reference_group *group); // Null if the options combine freely.
    rule_option options[MAX_OPTIONS];              // Up to the first without a name.
} reference_rule;

struct reference_group {
    const reference_rule *rule;
    double values[MAX_OPTIONS]; // In the order of the rule's options.
};

typedef struct reference_array {
    const char *name;
    double *values;
    double peak; // The largest magnitude it has held, which sets the scale of rounding errors.
} reference_array;

struct reference_tensor {
    int group;
    int64_t count;
    int64_t steps;
    double *gradient;                   // Null while it has none.
    reference_array arrays[MAX_ARRAYS]; // "master", then the state. Up to the first without a name.
};

extern const reference_rule reference_rules[];
extern const int reference_rule_count;

// A group that follows the rule of this name, with its defaults.
reference_group reference_group_of(const char *rule);

double reference_get(const reference_group *group, const char *option);
void reference_set(reference_group *group, const char *option, double value);
bool reference_accepts(const reference_group *group);

// As in PyTorch, an array does not exist until it is first used. It then starts as zeros.
bool reference_has(const reference_tensor *tensor, const char *array);
double *reference_use(reference_tensor *tensor, const char *array);

// The gradient to add to. It starts as zeros too.
double *reference_gradient(reference_tensor *tensor);

// Clips, updates the tensors that have a gradient, and drops the gradients. Returns their norm
// before clipping; if that is not finite, nothing was updated.
double reference_step(const reference_group *groups, reference_tensor *tensors, int tensor_count,
                      double max_norm);

void reference_free(reference_tensor *tensor);
