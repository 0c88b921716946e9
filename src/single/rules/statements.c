// Reads the statements of a section.
#include "single/rules/translation.h"

static instep_status read_norm(translation *self, symbol fresh)
{
    rule_pass *pass = present_pass(self);
    if (pass->norms == MAX_NORMS) {
        return FAIL_AT(fresh.line, "a pass can take at most %d norms", MAX_NORMS);
    }
    expression value = {0};
    TRY(read_expression(self, &value));
    TRY(expect_mark(self, ")"));
    TRY(expect_mark(self, ";"));
    TRY(reserve_constant(self, fresh.line, &fresh.index));
    write_norm(self, fresh.index, &value);
    pass->norms++;
    self->norm_line = fresh.line;
    fresh.kind = SYMBOL_CONSTANT;
    fresh.from_pass = self->pass + 1;
    return declare(self, fresh);
}

static instep_status read_definition(translation *self, bool varies)
{
    const bool is_outermost = self->brace_depth == 0;
    const bool is_kept = is_outermost && self->within == PER_TENSOR;
    symbol fresh;
    TRY(read_new_name(self, is_kept ? SYMBOL_CONSTANT : SYMBOL_LOCAL, &fresh));
    TRY(expect_mark(self, "="));
    if (is_outermost && self->within == PER_ELEMENT && !varies && accept_phrase(self, "norm (")) {
        return read_norm(self, fresh);
    }
    expression value = {0};
    TRY(read_expression(self, &value));
    TRY(expect_mark(self, ";"));
    if (is_kept) {
        TRY(reserve_constant(self, fresh.line, &fresh.index));
    }
    const term target = {
        .does = TERM_NAME, .text = fresh.name, .kind = fresh.kind, .index = fresh.index};
    write_assignment(self, &target, !is_kept, &value);
    fresh.varies = varies;
    return declare(self, fresh);
}

static instep_status read_assignment(translation *self)
{
    term target;
    expression value = {0};
    TRY(read_target(self, &target));
    TRY(read_assigned_value(self, &value));
    TRY(expect_mark(self, ";"));
    write_assignment(self, &target, false, &value);
    return INSTEP_OK;
}

static bool is_at_section_end(const translation *self)
{
    return self->next->kind == TOKEN_END || token_is(self->next, "per") ||
           token_is(self->next, "evaluation");
}

// NOLINTBEGIN(misc-no-recursion): MAX_DEPTH bounds it.

static instep_status read_statement(translation *self);

static instep_status read_block(translation *self)
{
    TRY(expect_mark(self, "{"));
    const int line = self->next[-1].line;
    const int64_t outer_symbols = self->symbol_count;
    while (!accept_phrase(self, "}")) {
        if (is_at_section_end(self)) {
            return FAIL_AT(line, "%s", "this `{` is never closed");
        }
        TRY(read_statement(self));
    }
    self->symbol_count = outer_symbols;
    return INSTEP_OK;
}

static instep_status read_if(translation *self)
{
    if (++self->brace_depth > MAX_DEPTH) {
        return FAIL_AT(self->next[-1].line, "`if` and `else if` can nest at most %d deep",
                       MAX_DEPTH);
    }
    expression test = {0};
    TRY(read_expression(self, &test));
    write_if(self, &test);
    TRY(read_block(self));
    if (accept_phrase(self, "else")) {
        fputs("} else {\n", section_code(self));
        TRY(token_is(self->next, "if") ? read_statement(self) : read_block(self));
    }
    fputs("}\n", section_code(self));
    self->brace_depth--;
    return INSTEP_OK;
}

static instep_status read_statement(translation *self)
{
    if (accept_phrase(self, ";")) {
        return INSTEP_OK;
    }
    write_line(self, self->next->line);
    if (accept_phrase(self, "if")) {
        return read_if(self);
    }
    if (accept_phrase(self, "let") || accept_phrase(self, "var")) {
        return read_definition(self, token_is(self->next - 1, "var"));
    }
    return read_assignment(self);
}

// NOLINTEND(misc-no-recursion)

instep_status read_section_body(translation *self)
{
    write_section_start(self);
    while (!is_at_section_end(self)) {
        TRY(read_statement(self));
    }
    fputs("}\n", section_code(self));
    leave_section(self);
    return INSTEP_OK;
}
