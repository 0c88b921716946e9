#include "single/update/rules.h"

#include "base/arithmetic.h"
#include "base/text.h"

#include <float.h>

#include "rule_files.h" // The build declares <file>_rule for each rule file.

const named_rule named_rules[] = {
    {.name = "sgd", .rule = &sgd_rule},
    {.name = "adam", .rule = &adam_rule},
    {.name = "adamw",
     .rule = &adam_rule,
     .defaults = {{"weight_decay", 0.01}, {"decoupled_weight_decay", 1}}},
    {0},
};

static void fill_defaults(const named_rule *named, double values[MAX_OPTIONS])
{
    const update_rule *rule = named->rule;
    for (int i = 0; i < MAX_OPTIONS; i++) {
        values[i] = i < rule->option_count ? rule->options[i].initial : 0;
    }
    for (int i = 0; i < COUNT_OF(named->defaults) && named->defaults[i].name; i++) {
        values[hyperparameter_find(rule->options, rule->option_count, named->defaults[i].name)] =
            named->defaults[i].initial;
    }
}

instep_status rule_find(const char *name, const named_rule **found, double values[MAX_OPTIONS])
{
    char known[512] = "";
    for (const named_rule *named = named_rules; named->name; named++) {
        if (is_word(name, named->name)) {
            *found = named;
            fill_defaults(named, values);
            return INSTEP_OK;
        }
        APPEND_TO_LIST(known, named->name);
    }
    return FAIL(INSTEP_ERROR_ARGUMENT, "there is no rule \"%s\"; the rules are %s", name, known);
}

int hyperparameter_find(const hyperparameter *list, int count, const char *name)
{
    for (int i = 0; i < count; i++) {
        if (is_word(name, list[i].name)) {
            return i;
        }
    }
    return -1;
}

instep_status hyperparameter_check(const hyperparameter *known, double value)
{
    // The update runs in fp32, so "finite" means finite there.
    const bool finite = isfinite((float)value);
    const struct {
        bool holds;
        const char *wording;
    } ranges[] = {
        [FINITE] = {finite, "finite"},
        [NOT_NEGATIVE] = {finite && value >= 0, "finite and not negative"},
        [POSITIVE] = {finite && value >= FLT_MIN, "positive, and within the range of fp32"},
        [BELOW_ONE] = {value >= 0 && value < 1, "at least 0 and below 1"},
        [FLAG] = {value == 0 || value == 1, "0 or 1"},
        [LIMIT] = {value > 0, "positive, or infinity for no limit"},
    };
    if (!ranges[known->range].holds) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s cannot be %g; it must be %s", known->name, value,
                    ranges[known->range].wording);
    }
    return INSTEP_OK;
}
