#include "base/array.h"
#include "single/calculator/compiler.h"

// NOLINTBEGIN(misc-no-recursion): a rule's braces have a limit, and no function calls itself.

static void compile_statement(compiler *self);

static void declare_local(compiler *self, const token *name, operand value)
{
    if (self->status == INSTEP_OK) {
        self->status = RESERVE(self->locals, self->local_capacity, self->local_count + 1);
    }
    if (self->status == INSTEP_OK) {
        self->locals[self->local_count++] = (local){name->text, value};
    }
}

static operand copy_of(compiler *self, operand value)
{
    return emit(&self->code, DO_COPY, value, value);
}

// Moves past the bracket that closes one that was just opened.
static void skip_to_closing(compiler *self)
{
    for (int depth = 1; depth > 0 && self->next->kind != TOKEN_END; self->next++) {
        depth += token_is(self->next, "(") - token_is(self->next, ")");
    }
}

static bool take_type(compiler *self)
{
    if (take(self, "__attribute__")) {
        require(self, "(");
        skip_to_closing(self);
    }
    take(self, "const");
    return take(self, "double") || take(self, "bool") || take(self, "int");
}

// A declaration or an assignment, without its semicolon.
static void compile_simple(compiler *self)
{
    draft *code = &self->code;
    if (take_type(self)) {
        const token *name = self->next++;
        require(self, "=");
        const int first_new = code->variable_count;
        const operand value = compile_expression(self);
        declare_local(self, name, value.variable >= first_new ? value : copy_of(self, value));
        return;
    }
    const operand target = compile_expression(self);
    const int operation = compound_operation(self->next);
    if (take(self, "=")) {
        emit_copy(code, target, compile_expression(self));
    } else if (take(self, "++") || take(self, "--")) {
        emit_into(code, target, operation, target, number_operand(1));
    } else if (operation != DO_COPY) {
        self->next++;
        emit_into(code, target, operation, target, compile_expression(self));
    }
}

static operand compile_test(compiler *self)
{
    require(self, "(");
    const operand test = compile_expression(self);
    require(self, ")");
    return test;
}

static void compile_if(compiler *self)
{
    int onwards = jump_unless(&self->code, compile_test(self), NO_JUMP);
    compile_statement(self);
    if (take(self, "else")) {
        const int to_end = jump(&self->code, NO_JUMP);
        land_jumps(&self->code, onwards);
        compile_statement(self);
        onwards = to_end;
    }
    land_jumps(&self->code, onwards);
}

static void compile_while(compiler *self)
{
    const int start = self->code.count;
    const int to_end = jump_unless(&self->code, compile_test(self), NO_JUMP);
    compile_statement(self);
    jump_back(&self->code, start);
    land_jumps(&self->code, to_end);
}

static void compile_for(compiler *self)
{
    const int64_t outer_locals = self->local_count;
    require(self, "(");
    compile_statement(self);
    const int start = self->code.count;
    const int to_end = jump_unless(&self->code, compile_expression(self), NO_JUMP);
    require(self, ";");
    const token *stride = self->next;
    skip_to_closing(self);
    compile_statement(self);
    const token *after = self->next;
    self->next = stride;
    compile_simple(self);
    self->next = after;
    jump_back(&self->code, start);
    land_jumps(&self->code, to_end);
    self->local_count = outer_locals;
}

// Each label is a test, which what comes before it jumps over.
static void compile_switch(compiler *self)
{
    draft *code = &self->code;
    const operand value = compile_test(self);
    require(self, "{");
    int to_next_label = jump(code, NO_JUMP);
    while (!ends_with(self, "}")) {
        const bool is_case = take(self, "case");
        if (!is_case && !take(self, "default")) {
            compile_statement(self);
            continue;
        }
        const int falls_through = jump(code, NO_JUMP);
        land_jumps(code, to_next_label);
        to_next_label =
            is_case
                ? jump_unless(code, emit(code, DO_EQUAL, value, compile_expression(self)), NO_JUMP)
                : NO_JUMP;
        require(self, ":");
        land_jumps(code, falls_through);
    }
    land_jumps(code, to_next_label);
}

static void compile_block(compiler *self)
{
    const int64_t outer_locals = self->local_count;
    while (!ends_with(self, "}")) {
        compile_statement(self);
    }
    self->local_count = outer_locals;
}

static void compile_return(compiler *self)
{
    const operand value = compile_expression(self);
    emit_copy(&self->code, self->call.result, value);
    self->call.returns = jump(&self->code, self->call.returns);
    require(self, ";");
}

static void compile_statement(compiler *self)
{
    if (take(self, "{")) {
        compile_block(self);
    } else if (take(self, "if")) {
        compile_if(self);
    } else if (take(self, "while")) {
        compile_while(self);
    } else if (take(self, "for")) {
        compile_for(self);
    } else if (take(self, "switch")) {
        compile_switch(self);
    } else if (take(self, "return")) {
        compile_return(self);
    } else {
        compile_simple(self);
        require(self, ";");
    }
}

// A parameter's name is the last word before its comma or the closing bracket. A pointer needs no
// value, as its fields are found by their names.
static void declare_parameters(compiler *self, const operand *arguments)
{
    for (int i = 0; self->next->kind != TOKEN_END && !token_is(self->next - 1, ")"); self->next++) {
        if (!token_is(self->next, ",") && !token_is(self->next, ")")) {
            continue;
        }
        const token *name = self->next - 1;
        if (token_is(name - 1, "*")) {
            declare_local(self, name, number_operand(0));
        } else {
            declare_local(self, name,
                          copy_of(self, arguments ? arguments[i] : find_given(self, name)));
        }
        i++;
    }
}

operand compile_call(compiler *self, const token *definition, const operand *arguments)
{
    const token *after = self->next;
    const frame callers = self->call;
    const bool is_void = token_is(definition - 1, "void");
    self->call = (frame){self->local_count, is_void ? number_operand(0) : new_variable(&self->code),
                         NO_JUMP};
    self->next = definition + 1;
    declare_parameters(self, arguments);
    if (take(self, "{")) {
        compile_block(self);
    } else {
        self->call.result = compile_expression(self);
    }
    land_jumps(&self->code, self->call.returns);
    const operand result = self->call.result;
    self->local_count = self->call.first_local;
    self->call = callers;
    self->next = after;
    return result;
}

// NOLINTEND(misc-no-recursion)
