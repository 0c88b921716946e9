// Reads expressions, by the precedence of their operators.
#include "base/arithmetic.h"
#include "base/text.h"
#include "single/rules/translation.h"

// NOLINTBEGIN(misc-no-recursion): MAX_DEPTH bounds it.

typedef enum precedence { EITHER, BOTH, COMPARISON, SUM, PRODUCT, PREFIX } precedence;

typedef struct infix {
    const char *mark;
    operation does;
    precedence binds;
} infix;

static const infix infixes[] = {
    {"||", TERM_OR, EITHER},
    {"&&", TERM_AND, BOTH},
    {"==", TERM_EQUAL, COMPARISON},
    {"!=", TERM_UNEQUAL, COMPARISON},
    {"<", TERM_LESS, COMPARISON},
    {"<=", TERM_AT_MOST, COMPARISON},
    {">", TERM_GREATER, COMPARISON},
    {">=", TERM_AT_LEAST, COMPARISON},
    {"+", TERM_ADD, SUM},
    {"-", TERM_SUBTRACT, SUM},
    {"*", TERM_MULTIPLY, PRODUCT},
    {"/", TERM_DIVIDE, PRODUCT},
};

typedef struct function {
    const char *name;
    int arguments;
    const char *per_tensor; // Its name in portable_math.h, if it is too slow for elements.
} function;

static const function functions[] = {
    {"square_root", 1, NULL},
    {"maximum", 2, NULL},
    {"minimum", 2, NULL},
    {"absolute", 1, NULL},
    {"sign", 1, NULL},
    {"power", 2, "portable_power"},
    {"exponential", 1, "portable_exp"},
    {"logarithm", 1, "portable_log"},
};

static const infix *find_infix(const token *mark)
{
    for (int i = 0; i < COUNT_OF(infixes); i++) {
        if (token_is(mark, infixes[i].mark)) {
            return &infixes[i];
        }
    }
    return NULL;
}

static instep_status find_function(const translation *self, const function **found)
{
    const token *name = self->next;
    if (self->within == DECLARATIONS) {
        return FAIL_AT(name->line, "a condition on the options cannot call `%s`", name->text);
    }
    if (token_is(name, "norm")) {
        return FAIL_AT(name->line, "%s",
                       "a norm is taken as `let name = norm(value);`, per element and outside all "
                       "braces");
    }
    char known[128] = "";
    for (int i = 0; i < COUNT_OF(functions); i++) {
        if (token_is(name, functions[i].name)) {
            *found = &functions[i];
            return !functions[i].per_tensor || self->within == PER_TENSOR
                       ? INSTEP_OK
                       : FAIL_AT(name->line, "`%s` can only be used per tensor", name->text);
        }
        APPEND_TO_LIST(known, functions[i].name);
    }
    return FAIL_AT(name->line, "there is no function `%s`; the functions are %s", name->text,
                   known);
}

static instep_status append(const translation *self, expression *result, term added)
{
    if (result->count == MAX_TERMS) {
        return FAIL_AT(self->next[-1].line, "an expression can have at most %d terms", MAX_TERMS);
    }
    result->terms[result->count++] = added;
    return INSTEP_OK;
}

static instep_status read_binding(translation *self, precedence least, expression *result);

// Gives `user` one more operand.
static instep_status read_operand(translation *self, precedence least, expression *result,
                                  term *user)
{
    TRY(read_binding(self, least, result));
    user->operands[user->operand_count++] = result->count - 1;
    return INSTEP_OK;
}

static instep_status read_call(translation *self, expression *result)
{
    const int line = self->next->line;
    const function *called = NULL;
    TRY(find_function(self, &called));
    self->next += 2;
    term call = {.does = TERM_CALL, .text = called->per_tensor ? called->per_tensor : called->name};
    do {
        TRY(read_operand(self, EITHER, result, &call));
    } while (call.operand_count < called->arguments && accept_phrase(self, ","));
    if (call.operand_count < called->arguments || token_is(self->next, ",")) {
        return FAIL_AT(line, "`%s` takes %s", called->name,
                       called->arguments == 1 ? "one value" : "two values");
    }
    TRY(expect_mark(self, ")"));
    return append(self, result, call);
}

static instep_status read_factor(translation *self, expression *result)
{
    const token *first = self->next;
    term factor = {.does = TERM_NUMBER, .text = first->text, .number = first->number};
    if (accept_phrase(self, "(")) {
        TRY(read_expression(self, result));
        return expect_mark(self, ")");
    }
    if (accept_phrase(self, "-") || accept_phrase(self, "!")) {
        factor.does = token_is(first, "-") ? TERM_NEGATE : TERM_NOT;
        TRY(read_operand(self, PREFIX, result, &factor));
    } else if (accept_phrase(self, "inf")) {
        factor.number = INFINITY;
    } else if (first->kind == TOKEN_NUMBER) {
        if (self->within >= PER_ELEMENT && isinf((float)first->number)) {
            return FAIL_AT(first->line, "%s is beyond the range of fp32", first->text);
        }
        self->next++;
    } else if (first->kind == TOKEN_WORD && token_is(first + 1, "(")) {
        return read_call(self, result);
    } else {
        TRY(read_source(self, &factor));
    }
    return append(self, result, factor);
}

// Joins the last term to what comes next.
static instep_status read_right_side(translation *self, const infix *joint, precedence least,
                                     expression *result)
{
    term joined = {.does = joint->does,
                   .text = joint->mark,
                   .operand_count = 1,
                   .operands = {result->count - 1}};
    TRY(read_operand(self, least, result, &joined));
    return append(self, result, joined);
}

// Reads as far as the operators bind at least so tightly.
static instep_status read_binding(translation *self, precedence least, expression *result)
{
    if (++self->bracket_depth > MAX_DEPTH) {
        return FAIL_AT(self->next->line, "an expression can nest at most %d deep", MAX_DEPTH);
    }
    TRY(read_factor(self, result));
    bool has_compared = false;
    for (const infix *joint; (joint = find_infix(self->next)) && joint->binds >= least;) {
        if (has_compared && joint->binds == COMPARISON) {
            return FAIL_AT(self->next->line, "%s", "comparisons do not chain; join them with &&");
        }
        has_compared = joint->binds == COMPARISON;
        self->next++;
        TRY(read_right_side(self, joint, joint->binds + 1, result));
    }
    self->bracket_depth--;
    return INSTEP_OK;
}

instep_status read_expression(translation *self, expression *result)
{
    return read_binding(self, EITHER, result);
}

// NOLINTEND(misc-no-recursion)

instep_status read_assigned_value(translation *self, expression *result)
{
    const token *name = self->next - 1;
    const char mark[] = {self->next->text[0], '\0'};
    const infix *joint = find_infix(&(token){.kind = self->next->kind, .text = mark});
    if (!joint || joint->binds < SUM || self->next->text[1] != '=') {
        TRY(expect_mark(self, "="));
        return read_expression(self, result);
    }
    self->next = name;
    TRY(read_source(self, &result->terms[result->count++]));
    self->next++;
    return read_right_side(self, joint, EITHER, result);
}
