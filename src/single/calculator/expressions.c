#include "base/arithmetic.h"
#include "single/calculator/compiler.h"

#include "portable_math.h"

// NOLINTBEGIN(misc-no-recursion): only as deep as the library's own C nests.

typedef enum precedence { EITHER, BOTH, EQUALITY, ORDER, SUM, PRODUCT, PREFIX } precedence;

typedef struct infix {
    const char *mark;
    precedence binds;
    int operation;
    bool swaps; // Its operands.
} infix;

static const infix infixes[] = {
    {"||", EITHER, DO_OR, false},       {"&&", BOTH, DO_AND, false},
    {"==", EQUALITY, DO_EQUAL, false},  {"!=", EQUALITY, DO_UNEQUAL, false},
    {"<", ORDER, DO_LESS, false},       {"<=", ORDER, DO_AT_MOST, false},
    {">", ORDER, DO_LESS, true},        {">=", ORDER, DO_AT_MOST, true},
    {"+", SUM, DO_ADD, false},          {"-", SUM, DO_SUBTRACT, false},
    {"*", PRODUCT, DO_MULTIPLY, false}, {"/", PRODUCT, DO_DIVIDE, false},
};

// The functions that are one instruction.
static const struct {
    const char *name;
    int operation;
} primitives[] = {
    {"square_root", DO_SQUARE_ROOT},
    {"trunc", DO_TRUNCATE},
    {"two_to_the", DO_TWO_TO_THE},
    {"exponent_of", DO_EXPONENT_OF},
    {"times_whole_power", DO_TIMES_WHOLE_POWER},
};

int compound_operation(const token *mark)
{
    for (int i = 0; i < COUNT_OF(infixes); i++) {
        if (infixes[i].binds >= SUM && infixes[i].mark[0] == mark->text[0]) {
            return infixes[i].operation;
        }
    }
    return DO_COPY;
}

static operand compile_primitive(draft *code, int operation, const operand *arguments, int count)
{
    const operand result = new_variable(code);
    if (count == 3) {
        emit_copy(code, result, arguments[2]);
    }
    emit_into(code, result, operation, arguments[0], arguments[count > 1]);
    return result;
}

// After `name(`.
static operand compile_function(compiler *self, const token *name)
{
    operand arguments[MAX_CALL_ARGUMENTS] = {0};
    int count = 0;
    do {
        arguments[count++] = compile_expression(self);
    } while (count < MAX_CALL_ARGUMENTS && take(self, ","));
    require(self, ")");
    for (int i = 0; i < COUNT_OF(primitives); i++) {
        if (token_is(name, primitives[i].name)) {
            return compile_primitive(&self->code, primitives[i].operation, arguments, count);
        }
    }
    const token *definition = find_definition(self, name->text);
    if (!definition) {
        refuse_token(self, name);
        return number_operand(0);
    }
    return compile_call(self, definition, arguments);
}

// After `pointer->`.
static operand compile_field(compiler *self)
{
    operand field = find_given(self, self->next++);
    if (take(self, "[")) {
        field.variable += (int)compile_expression(self).number;
        require(self, "]");
    }
    return field;
}

// The place of `name` in a list such as `enum { A, B }`, or -1.
static int find_member(const compiler *self, const token *name)
{
    int place = -1;
    for (const token *at = self->tokens; at->kind != TOKEN_END; at++) {
        if (token_is(at, "enum")) {
            place = 0;
        } else if (token_is(at, "}") || token_is(at, "=")) {
            place = -1;
        } else if (place >= 0 && token_is(at, name->text)) {
            return place;
        } else if (place >= 0 && token_is(at, ",")) {
            place++;
        }
    }
    return -1;
}

static operand compile_name(compiler *self, const token *name)
{
    for (int64_t i = self->local_count - 1; i >= self->call.first_local; i--) {
        if (token_is(name, self->locals[i].name)) {
            return self->locals[i].value;
        }
    }
    if (token_is(name, "FP64_INFINITY") || token_is(name, "FP64_NAN")) {
        return number_operand(token_is(name, "FP64_NAN") ? FP64_NAN : FP64_INFINITY);
    }
    const token *macro = find_definition(self, name->text);
    if (macro && macro[1].kind == TOKEN_NUMBER) {
        return number_operand(macro[1].number);
    }
    const int place = find_member(self, name);
    if (place < 0) {
        refuse_token(self, name);
    }
    return number_operand(place);
}

static operand compile_factor(compiler *self);

// After `(`: a cast, or an expression in brackets.
static operand compile_bracket(compiler *self)
{
    const bool truncates = take(self, "i64");
    const bool is_cast = truncates || take(self, "double") || take(self, "void");
    operand value = is_cast ? number_operand(0) : compile_expression(self);
    require(self, ")");
    if (is_cast) {
        value = compile_factor(self);
    }
    return truncates ? emit(&self->code, DO_TRUNCATE, value, value) : value;
}

static operand compile_factor(compiler *self)
{
    if (take(self, "(")) {
        return compile_bracket(self);
    }
    if (take(self, "-")) {
        const operand value = compile_factor(self);
        return value.variable == NO_VARIABLE ? number_operand(-value.number)
                                             : emit(&self->code, DO_NEGATE, value, value);
    }
    if (take(self, "!")) {
        return emit(&self->code, DO_EQUAL, compile_factor(self), number_operand(0));
    }
    const token *first = self->next;
    if (first->kind != TOKEN_NUMBER && first->kind != TOKEN_WORD) {
        refuse_token(self, first);
        return number_operand(0);
    }
    self->next++;
    if (first->kind == TOKEN_NUMBER) {
        return number_operand(first->number);
    }
    if (take(self, "(")) {
        return compile_function(self, first);
    }
    return take(self, "->") ? compile_field(self) : compile_name(self, first);
}

// The next operator, if it binds at least so tightly.
static const infix *take_infix(compiler *self, precedence least)
{
    for (int i = 0; i < COUNT_OF(infixes); i++) {
        if (infixes[i].binds >= least && take(self, infixes[i].mark)) {
            return &infixes[i];
        }
    }
    return NULL;
}

static operand compile_binding(compiler *self, precedence least)
{
    operand left = compile_factor(self);
    for (const infix *joint; (joint = take_infix(self, least));) {
        const operand right = compile_binding(self, joint->binds + 1);
        const operand first = joint->swaps ? right : left;
        const operand second = joint->swaps ? left : right;
        left = emit(&self->code, joint->operation, first, second);
    }
    return left;
}

operand compile_expression(compiler *self)
{
    const operand test = compile_binding(self, EITHER);
    if (!take(self, "?")) {
        return test;
    }
    draft *code = &self->code;
    const operand chosen = new_variable(code);
    const int to_second = jump_unless(code, test, NO_JUMP);
    emit_copy(code, chosen, compile_expression(self));
    const int to_end = jump(code, NO_JUMP);
    require(self, ":");
    land_jumps(code, to_second);
    emit_copy(code, chosen, compile_expression(self));
    land_jumps(code, to_end);
    return chosen;
}

// NOLINTEND(misc-no-recursion)
