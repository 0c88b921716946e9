// Reads what comes before a rule's first section.
#include "base/arithmetic.h"
#include "base/array.h"
#include "base/text.h"
#include "single/rules/translation.h"

static instep_status read_version(translation *self)
{
    if (!accept_phrase(self, "version")) {
        return FAIL_UNEXPECTED(self, "`version 1`");
    }
    const token *number = self->next;
    if (number->kind != TOKEN_NUMBER) {
        return FAIL_UNEXPECTED(self, "the version's number");
    }
    if (number->number != 1) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED,
                    "line %d: the text has version %s, and this library reads version 1",
                    number->line, number->text);
    }
    self->next++;
    return INSTEP_OK;
}

static instep_status read_default(translation *self, double *value)
{
    const double sign = accept_phrase(self, "-") ? -1 : 1;
    if (accept_phrase(self, "inf")) {
        *value = sign * INFINITY;
        return INSTEP_OK;
    }
    if (self->next->kind != TOKEN_NUMBER) {
        return FAIL_UNEXPECTED(self, "a number");
    }
    *value = sign * self->next++->number;
    return INSTEP_OK;
}

static instep_status read_range(translation *self, value_range *range)
{
    static const char *const names[] = {
        [FINITE] = "finite",
        [NOT_NEGATIVE] = "not negative",
        [POSITIVE] = "positive",
        [BELOW_ONE] = "below one",
        [FRACTION] = "fraction",
        [AT_LEAST_ONE] = "at least one",
        [WHOLE_NUMBER] = "whole number",
        [FLAG] = "flag",
        [LIMIT] = "limit",
    };
    char wanted[160] = "a range (";
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (accept_phrase(self, names[i])) {
            *range = (value_range)i;
            return INSTEP_OK;
        }
        APPEND_TEXT(wanted, "%s%s", names[i], i + 1 < COUNT_OF(names) ? ", " : ")");
    }
    return FAIL_UNEXPECTED(self, wanted);
}

static instep_status check_room(const symbol *fresh, int most, const char *what)
{
    return fresh->index < most ? INSTEP_OK
                               : FAIL_AT(fresh->line, "a rule can have at most %d %s", most, what);
}

static instep_status read_option(translation *self)
{
    update_rule *rule = self->rule;
    symbol fresh;
    TRY(read_new_name(self, SYMBOL_OPTION, &fresh));
    fresh.index = rule->option_count;
    TRY(check_room(&fresh, MAX_RULE_OPTIONS, "options"));
    // Options are set in any letter case, and beside the wrappers'.
    const int rival = rule_find_option(rule, fresh.name);
    if (rival >= 0) {
        return FAIL_AT(fresh.line, "the group has an option `%s` already",
                       rule_option(rule, rival)->name);
    }
    hyperparameter option = {.name = fresh.name, .range = FINITE};
    TRY(expect_mark(self, "="));
    TRY(read_default(self, &option.initial));
    if (accept_phrase(self, ",")) {
        TRY(read_range(self, &option.range));
    }
    if (hyperparameter_check(&option, option.initial) != INSTEP_OK) {
        return FAIL_AT(fresh.line, "%s", instep_error_message());
    }
    rule->options[rule->option_count++] = option;
    rule->value_count++;
    return declare(self, fresh);
}

static instep_status read_condition(translation *self, rule_condition **added)
{
    update_rule *rule = self->rule;
    TRY(RESERVE(rule->conditions, self->condition_capacity, rule->condition_count + 1));
    *added = &rule->conditions[rule->condition_count++];
    **added = (rule_condition){.state = rule->state_count};
    return read_expression(self, &(*added)->test);
}

static instep_status read_requirement(translation *self)
{
    rule_condition *added = NULL;
    TRY(read_condition(self, &added));
    TRY(expect_mark(self, ","));
    if (self->next->kind != TOKEN_QUOTE) {
        return FAIL_UNEXPECTED(self, "a message in quotes");
    }
    added->objection = self->next++->text;
    return INSTEP_OK;
}

// States are read by name, in any letter case, and beside those that any rule can have.
static bool names_a_state(const update_rule *rule, const char *name)
{
    bool found =
        is_word(name, "master") || is_word(name, "slow_weights") || is_word(name, "average");
    for (int i = 0; i < rule->state_count; i++) {
        found = found || is_word(name, rule->states[i].name);
    }
    return found;
}

static instep_status read_state(translation *self)
{
    update_rule *rule = self->rule;
    symbol fresh;
    TRY(read_new_name(self, SYMBOL_ARRAY, &fresh));
    fresh.index = rule->state_count;
    TRY(check_room(&fresh, MAX_STATES, "states"));
    if (names_a_state(rule, fresh.name)) {
        return FAIL_AT(fresh.line, "`%s` names another state already", fresh.name);
    }
    rule_state state = {fresh.name, STATE_SIGNED};
    if (accept_phrase(self, ", not negative")) {
        state.kind = STATE_NOT_NEGATIVE;
    } else if (accept_phrase(self, ", precise")) {
        state.kind = STATE_PRECISE;
    } else if (accept_phrase(self, ", full only")) {
        state.kind = STATE_FULL_ONLY;
    } else {
        accept_phrase(self, ", signed");
    }
    if (accept_phrase(self, ", if")) {
        rule_condition *added = NULL;
        TRY(read_condition(self, &added));
    } else if (accept_phrase(self, ",")) {
        return FAIL_UNEXPECTED(
            self, "one kind (signed, not negative, precise, full only), and then `if`");
    }
    rule->states[rule->state_count++] = state;
    fresh.index += ARRAY_STATE;
    return declare(self, fresh);
}

static instep_status read_carried(translation *self)
{
    symbol fresh;
    TRY(read_new_name(self, SYMBOL_CARRIED, &fresh));
    fresh.index = self->carried_count++;
    TRY(check_room(&fresh, MAX_CARRIED, "carried values"));
    self->rule->carried[fresh.index] = fresh.name;
    return declare(self, fresh);
}

instep_status read_declarations(translation *self)
{
    TRY(read_version(self));
    for (;;) {
        if (accept_phrase(self, "option")) {
            TRY(read_option(self));
        } else if (accept_phrase(self, "require")) {
            TRY(read_requirement(self));
        } else if (accept_phrase(self, "state")) {
            TRY(read_state(self));
        } else if (accept_phrase(self, "carried")) {
            TRY(read_carried(self));
        } else if (accept_phrase(self, "needs master")) {
            self->rule->needs_master = true;
        } else if (!accept_phrase(self, ";")) {
            return INSTEP_OK;
        }
    }
}
