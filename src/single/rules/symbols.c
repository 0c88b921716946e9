// The names in a rule, and which sections may read and assign them.
#include "base/arithmetic.h"
#include "base/array.h"
#include "single/rules/translation.h"

#include <string.h>

static bool is_keyword(const token *word)
{
    static const char *const keywords[] = {"option", "require", "state",     "carried",
                                           "per",    "let",     "var",       "if",
                                           "else",   "inf",     "evaluation"};
    for (int i = 0; i < COUNT_OF(keywords); i++) {
        if (token_is(word, keywords[i])) {
            return true;
        }
    }
    return false;
}

static symbol *find_symbol(const translation *self, const char *name)
{
    for (int64_t i = 0; i < self->symbol_count; i++) {
        if (strcmp(self->symbols[i].name, name) == 0) {
            return &self->symbols[i];
        }
    }
    return NULL;
}

instep_status declare(translation *self, symbol fresh)
{
    TRY(RESERVE(self->symbols, self->symbol_capacity, self->symbol_count + 1));
    fresh.copy = -1;
    self->symbols[self->symbol_count++] = fresh;
    return INSTEP_OK;
}

instep_status declare_given_names(translation *self, bool is_built_in)
{
    static const symbol given[] = {
        {.name = "step", .kind = SYMBOL_FACT},
        {.name = "fresh", .kind = SYMBOL_FACT},
        {.name = "elements", .kind = SYMBOL_FACT},
        {.name = "dims", .kind = SYMBOL_FACT},
        {.name = "rows", .kind = SYMBOL_FACT},
        {.name = "columns", .kind = SYMBOL_FACT},
        {.name = "weight", .kind = SYMBOL_ARRAY, .index = ARRAY_WEIGHTS},
        {.name = "gradient", .kind = SYMBOL_ARRAY, .index = ARRAY_GRADIENT},
        {.name = "direction", .kind = SYMBOL_ARRAY, .index = ARRAY_DIRECTION},
        {.name = "epsilon", .kind = SYMBOL_FACT},
    };
    // The last two are for methods. Users may want those names for their own things.
    for (int i = 0; i < COUNT_OF(given) - (is_built_in ? 0 : 2); i++) {
        TRY(declare(self, given[i]));
    }
    return INSTEP_OK;
}

instep_status read_new_name(translation *self, symbol_kind kind, symbol *fresh)
{
    const token *name = self->next;
    if (name->kind != TOKEN_WORD) {
        return FAIL_UNEXPECTED(self, "a name");
    }
    const symbol *known = find_symbol(self, name->text);
    if (is_keyword(name) || (known && known->line == 0)) {
        return FAIL_AT(name->line, "`%s` has a meaning in every rule; choose another name",
                       name->text);
    }
    if (known) {
        return FAIL_AT(name->line, "`%s` is already declared, on line %d", name->text, known->line);
    }
    *fresh = (symbol){.name = name->text, .kind = kind, .line = name->line};
    self->next++;
    return INSTEP_OK;
}

instep_status reserve_constant(translation *self, int line, int *index)
{
    if (self->rule->value_count == MAX_RULE_VALUES) {
        return FAIL_AT(line, "a rule can have at most %d options and constants together",
                       MAX_RULE_VALUES);
    }
    *index = self->rule->value_count++;
    return INSTEP_OK;
}

rule_pass *present_pass(const translation *self)
{
    return self->within == EVALUATION ? &self->rule->evaluation : &self->rule->passes[self->pass];
}

// Why the present section cannot see `known`, or null.
static const char *obstacle(const translation *self, const symbol *known)
{
    const bool is_array = known->kind == SYMBOL_ARRAY;
    if (self->within == DECLARATIONS && known->kind != SYMBOL_OPTION) {
        return "is not an option, and this condition sees only options";
    }
    if (self->within == PER_TENSOR && is_array) {
        return "differs from element to element, so it cannot be used per tensor";
    }
    if (self->within == EVALUATION && is_array &&
        (known->index == ARRAY_GRADIENT || known->index == ARRAY_DIRECTION)) {
        return "exists only during a step, so the evaluation cannot use it";
    }
    return known->from_pass > self->pass ? "is not known until this pass has ended" : NULL;
}

static instep_status read_known_name(translation *self, const char *wanted, symbol **found,
                                     term *named)
{
    const token *name = self->next;
    if (name->kind != TOKEN_WORD || is_keyword(name)) {
        return FAIL_UNEXPECTED(self, wanted);
    }
    symbol *known = find_symbol(self, name->text);
    const char *problem = known ? obstacle(self, known) : "is not declared";
    if (problem) {
        return FAIL_AT(name->line, "`%s` %s", name->text, problem);
    }
    *found = known;
    *named =
        (term){.does = TERM_NAME, .text = known->name, .kind = known->kind, .index = known->index};
    self->next++;
    return INSTEP_OK;
}

instep_status read_source(translation *self, term *source)
{
    symbol *known = NULL;
    TRY(read_known_name(self, "a value", &known, source));
    if (known->kind == SYMBOL_ARRAY) {
        present_pass(self)->reads |= ARRAY_BIT(known->index);
    }
    if (self->within != PER_TENSOR &&
        (known->kind == SYMBOL_FACT || known->kind == SYMBOL_CARRIED)) {
        if (known->copy < 0) {
            TRY(reserve_constant(self, self->next[-1].line, &known->copy));
        }
        write_copy(self, source, known->copy);
        source->kind = SYMBOL_CONSTANT;
        source->index = known->copy;
    }
    if (self->within == EVALUATION &&
        (source->kind == SYMBOL_OPTION || source->kind == SYMBOL_CONSTANT)) {
        self->rule->evaluated[source->index] = known->name;
    }
    return INSTEP_OK;
}

// Why the present section cannot assign to `known`, or null.
static const char *protection(const translation *self, const symbol *known)
{
    switch (known->kind) {
    case SYMBOL_OPTION:
    case SYMBOL_FACT:
        return "is given to the rule";
    case SYMBOL_CARRIED:
        return self->within == PER_TENSOR ? NULL : "belongs to the whole tensor";
    case SYMBOL_ARRAY:
        return self->within == PER_ELEMENT || known->index == ARRAY_WEIGHTS
                   ? NULL
                   : "must stay as it is in the evaluation";
    default:
        return known->varies ? NULL : "is not a `var` of this section";
    }
}

instep_status read_target(translation *self, term *target)
{
    const int line = self->next->line;
    symbol *known = NULL;
    TRY(read_known_name(self, "a statement", &known, target));
    const char *problem = protection(self, known);
    if (problem) {
        return FAIL_AT(line, "`%s` cannot be assigned: it %s", known->name, problem);
    }
    if (known->kind == SYMBOL_ARRAY) {
        rule_pass *pass = present_pass(self);
        pass->reads |= ARRAY_BIT(known->index) & ~ARRAY_BIT(ARRAY_DIRECTION);
        pass->writes |= ARRAY_BIT(known->index) & ~ARRAY_BIT(ARRAY_GRADIENT);
        self->weight_line = known->index == ARRAY_WEIGHTS ? line : self->weight_line;
    }
    return INSTEP_OK;
}

void leave_section(translation *self)
{
    int64_t kept = 0;
    for (int64_t i = 0; i < self->symbol_count; i++) {
        self->symbols[i].varies = false;
        if (self->symbols[i].kind != SYMBOL_LOCAL) {
            self->symbols[kept++] = self->symbols[i];
        }
    }
    self->symbol_count = kept;
}
