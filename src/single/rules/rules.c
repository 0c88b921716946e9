// A rule's options, and what follows from their values.
#include "single/rules/rules.h"

#include "base/text.h"
#include "single/rules/expression.h"

#include <float.h>

const hyperparameter *rule_option(const update_rule *rule, int index)
{
    static const hyperparameter wrappers[MAX_OPTIONS] = {
        [OPTION_LOOKAHEAD_STEPS] = {"lookahead_steps", 0, WHOLE_NUMBER},
        [OPTION_LOOKAHEAD_ALPHA] = {"lookahead_alpha", 0.5, FRACTION},
        [OPTION_EMA_DECAY] = {"ema_decay", 0, BELOW_ONE},
        [OPTION_SAM_RHO] = {"sam_rho", 0, NOT_NEGATIVE},
    };
    if (index < rule->option_count) {
        return &rule->options[index];
    }
    return wrappers[index].name ? &wrappers[index] : NULL;
}

int rule_find_option(const update_rule *rule, const char *name)
{
    for (int i = 0; i < MAX_OPTIONS; i++) {
        const hyperparameter *option = rule_option(rule, i);
        if (option && is_word(name, option->name)) {
            return i;
        }
    }
    return -1;
}

unsigned rule_needed_states(const update_rule *rule, const double *options)
{
    unsigned needed = ARRAY_BIT(ARRAY_STATE + rule->state_count) - ARRAY_BIT(ARRAY_STATE);
    for (int i = 0; i < rule->condition_count; i++) {
        const rule_condition *condition = &rule->conditions[i];
        if (!condition->objection && !expression_holds(&condition->test, options)) {
            needed &= ~ARRAY_BIT(ARRAY_STATE + condition->state);
        }
    }
    return needed;
}

const char *rule_objection(const update_rule *rule, const double *options)
{
    for (int i = 0; i < rule->condition_count; i++) {
        const rule_condition *condition = &rule->conditions[i];
        if (condition->objection && !expression_holds(&condition->test, options)) {
            return condition->objection;
        }
    }
    return NULL;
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
        [POSITIVE_FRACTION] = {value > 0 && value <= 1, "above 0 and at most 1"},
        [FRACTION] = {value >= 0 && value <= 1, "from 0 to 1"},
        [AT_LEAST_ONE] = {finite && value >= 1, "finite and at least 1"},
        [WHOLE_NUMBER] = {value >= 0 && value <= 0x1p53 && value == floor(value),
                          "a whole number, from 0 to 2^53"},
        [FLAG] = {value == 0 || value == 1, "0 or 1"},
        [LIMIT] = {value > 0, "positive, or infinity for no limit"},
    };
    if (!ranges[known->range].holds) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s cannot be %g; it must be %s", known->name, value,
                    ranges[known->range].wording);
    }
    return INSTEP_OK;
}
