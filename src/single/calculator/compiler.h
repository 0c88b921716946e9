// What the parts of the compiler share. It emits as it reads, and reads a function's text anew at
// each call. The first failure is kept and ends the reading, so no step needs to check for one.
#pragma once

#include "single/calculator/draft.h"
#include "single/rules/tokens.h"

enum { MAX_CALL_ARGUMENTS = 4 };

typedef struct local {
    const char *name;
    operand value;
} local;

// The call that is being inlined.
typedef struct frame {
    int64_t first_local;
    operand result;
    int returns; // A list of jumps.
} frame;

typedef struct compiler {
    const program_source *source;
    const token *tokens;
    const token *next;
    draft code;
    local *locals; // Those in scope, and the callers'.
    int64_t local_count;
    int64_t local_capacity;
    frame call;
    instep_status status;
} compiler;

// ---- program.c

void refuse_token(compiler *self, const token *found);
bool take(compiler *self, const char *text);
void require(compiler *self, const char *text);

// Moves past `end`, or has failed; otherwise there is more to read before it.
bool ends_with(compiler *self, const char *end);

// The name in `FUNCTION type name` or in `#define name`, or null.
const token *find_definition(const compiler *self, const char *name);
operand find_given(compiler *self, const token *name);

// ---- expressions.c

operand compile_expression(compiler *self);

// The operation that an assignment such as `+=` starts with, or DO_COPY.
int compound_operation(const token *mark);

// ---- statements.c

// Without `arguments`, the parameters are among the source's givens.
operand compile_call(compiler *self, const token *definition, const operand *arguments);
