// A rule's expressions, as lists of terms. Each term follows its operands, and the last is the
// whole.
#pragma once

#include <stdbool.h>

typedef enum symbol_kind {
    SYMBOL_OPTION,
    SYMBOL_CONSTANT, // Derived for a tensor, and kept for the later sections.
    SYMBOL_FACT,     // A field of tensor_scope, such as `step`.
    SYMBOL_CARRIED,
    SYMBOL_ARRAY,
    SYMBOL_LOCAL,
} symbol_kind;

typedef enum operation {
    TERM_NUMBER,
    TERM_NAME,
    TERM_NEGATE,
    TERM_NOT,
    TERM_OR,
    TERM_AND,
    TERM_EQUAL,
    TERM_UNEQUAL,
    TERM_LESS,
    TERM_AT_MOST,
    TERM_GREATER,
    TERM_AT_LEAST,
    TERM_ADD,
    TERM_SUBTRACT,
    TERM_MULTIPLY,
    TERM_DIVIDE,
    TERM_CALL,
} operation;

typedef struct term {
    operation does;
    const char *text; // The number, name, operator or function, as C spells it.
    int operand_count;
    int operands[2]; // Earlier terms.
    double number;
    symbol_kind kind; // Of a name.
    int index;        // Among those of its kind. Options and constants count together.
} term;

enum { MAX_TERMS = 128 };

typedef struct expression {
    term terms[MAX_TERMS];
    int count;
} expression;

// What a `require` demands of the options, or when a state is held.
typedef struct rule_condition {
    expression test;
    const char *objection; // Null for a state's.
    int state;
} rule_condition;

static inline bool takes_truths(operation does)
{
    return does >= TERM_NOT && does <= TERM_AND;
}

static inline bool gives_truth(operation does)
{
    return does >= TERM_NOT && does <= TERM_AT_LEAST;
}

// For an expression of options, numbers and operators.
bool expression_holds(const expression *test, const double *options);
