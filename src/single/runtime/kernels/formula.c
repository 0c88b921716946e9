#include "single/runtime/kernels/declaration.h"

#include "base/arithmetic.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct parser {
    reader *from;
    const declaration *declared;
    formula *result;
    int depth;
} parser;

static instep_status refuse_length(const parser *self)
{
    return FAIL(INSTEP_ERROR_ARGUMENT, "%s: a formula may have %d numbers, names and operations",
                self->from->field, MAX_TERMS);
}

static instep_status emit(parser *self, char operation, int64_t value)
{
    if (self->result->count == MAX_TERMS) {
        return refuse_length(self);
    }
    self->result->terms[self->result->count++] = (struct term){operation, value};
    return INSTEP_OK;
}

static instep_status read_number(parser *self)
{
    char *end = NULL;
    errno = 0;
    const int64_t value = strtoll(self->from->rest, &end, 10);
    if (errno != 0) {
        return reader_expected(self->from, "a number below 2^63");
    }
    self->from->rest = end;
    return emit(self, 'n', value);
}

static instep_status read_name(parser *self)
{
    word name;
    TRY(reader_name(self->from, "a number or a name", &name));
    if (strcmp(name.text, "THREADS") == 0) {
        return emit(self, 'n', self->declared->threads);
    }
    if (strcmp(name.text, "GROUP_COUNT") == 0) {
        return emit(self, 's', GROUP_COUNT_SLOT);
    }
    const define *constant = define_named(self->declared, name.text);
    if (constant && !constant->type && !constant->is_real) {
        return emit(self, 'n', constant->value.integer);
    }
    const int index = argument_named(self->declared, name.text);
    if (index >= 0 && !self->declared->arguments[index].is_array &&
        !self->declared->arguments[index].type->is_real) {
        return emit(self, 's', FIRST_ARGUMENT_SLOT + index);
    }
    return FAIL(INSTEP_ERROR_ARGUMENT, "%s: %s is %s", self->from->field, name.text,
                constant || index >= 0 ? "not an integer" : "neither an argument nor a define");
}

// NOLINTBEGIN(misc-no-recursion): `depth` bounds it.

static instep_status read_sum(parser *self);

static instep_status read_factor(parser *self)
{
    if (!reader_take(self->from, '(')) {
        return isdigit((unsigned char)reader_peek(self->from)) ? read_number(self)
                                                               : read_name(self);
    }
    TRY(++self->depth > MAX_TERMS ? refuse_length(self) : read_sum(self));
    self->depth--;
    return reader_take(self->from, ')') ? INSTEP_OK : reader_expected(self->from, ")");
}

static instep_status read_chain(parser *self, const char operations[2],
                                instep_status (*read_operand)(parser *self))
{
    TRY(read_operand(self));
    while (reader_take(self->from, operations[0]) || reader_take(self->from, operations[1])) {
        const char operation = self->from->rest[-1];
        TRY(read_operand(self));
        TRY(emit(self, operation, 0));
    }
    return INSTEP_OK;
}

static instep_status read_product(parser *self)
{
    return read_chain(self, "*/", read_factor);
}

static instep_status read_sum(parser *self)
{
    return read_chain(self, "+-", read_product);
}

// NOLINTEND(misc-no-recursion)

instep_status formula_read(reader *from, const declaration *declared, formula *result)
{
    return read_sum(&(parser){from, declared, result, 0});
}

static bool apply(char operation, int64_t left, int64_t right, int64_t *result)
{
    switch (operation) {
    case '+':
        return checked_add(left, right, result);
    case '-':
        return !__builtin_sub_overflow(left, right, result);
    case '*':
        return checked_multiply(left, right, result);
    default:
        if (right <= 0) {
            return false;
        }
        // Away from zero, so that a negative count does not pass for none.
        *result = left / right + (left % right > 0) - (left % right < 0);
        return true;
    }
}

bool formula_evaluate(const formula *evaluated, const instep_host_value *slots, int64_t *result)
{
    int64_t stack[MAX_TERMS / 2 + 1] = {0};
    int height = 0;
    for (int i = 0; i < evaluated->count; i++) {
        const struct term *term = &evaluated->terms[i];
        if (term->operation == 'n' || term->operation == 's') {
            stack[height++] = term->operation == 'n' ? term->value : slots[term->value].integer;
        } else if (height >= 2 && apply(term->operation, stack[height - 2], stack[height - 1],
                                        &stack[height - 2])) {
            height--;
        } else {
            return false;
        }
    }
    *result = stack[0];
    return true;
}
