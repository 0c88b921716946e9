// Update rules, as the host knows them. Each is one file under kernels/rules/.
#pragma once

#include "single/backend/backend.h"

#include "update/tables.h"

typedef enum value_range {
    FINITE,
    NOT_NEGATIVE,
    POSITIVE,
    BELOW_ONE,
    FLAG,
    LIMIT, // Positive, or infinite.
} value_range;

typedef struct hyperparameter {
    const char *name;
    double initial;
    value_range range;
} hyperparameter;

typedef struct update_rule {
    const char *file;
    const hyperparameter *options;
    int option_count;
    const char *const *states;
    int state_count;
    // Of the options' values: a bit for each state that they need; what is wrong with them, or
    // null.
    unsigned (*needed_states)(const double *values);
    const char *(*objection)(const double *values);
    host_function *const *advance_on_host;
    host_function *const *update_on_host;
} update_rule;

// A rule under the name that users know it by, which may come with its own defaults.
typedef struct named_rule {
    const char *name;
    const update_rule *rule;
    struct {
        const char *name;
        double initial;
    } defaults[2];
} named_rule;

// Ends with a null name.
extern const named_rule named_rules[];

// Also gives its options' defaults.
instep_status rule_find(const char *name, const named_rule **found, double values[MAX_OPTIONS]);

// The position of `name` among `list`, or -1.
int hyperparameter_find(const hyperparameter *list, int count, const char *name);

instep_status hyperparameter_check(const hyperparameter *known, double value);
