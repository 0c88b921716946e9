// What the parts of the translator share. It reads a rule once, from the top, and writes C or WGSL
// as it goes. Only names that it has checked and numbers reach that code: the rest it writes
// itself.
#pragma once

#include "single/rules/dialect.h"
#include "single/rules/rules.h"
#include "single/rules/tokens.h"

#include <stdio.h>

// Of brackets in an expression, and of braces.
enum { MAX_DEPTH = 32 };

typedef enum section { DECLARATIONS, PER_TENSOR, PER_ELEMENT, EVALUATION } section;

typedef struct symbol {
    const char *name;
    symbol_kind kind;
    int index;     // As in a term.
    int line;      // Of its declaration; 0 if every rule has it.
    bool varies;   // Whether it was declared with `var`, in this section.
    int from_pass; // The first that knows it.
    int copy;      // The constant that brings a fact or a carried value to the elements, or -1.
} symbol;

typedef struct translation {
    update_rule *rule;
    const dialect *element_dialect;
    const token *next;
    section within;
    int pass; // That the section is, or comes before.
    int brace_depth;
    int bracket_depth;
    int weight_line; // Where a pass assigned to the weight, or 0.
    int norm_line;   // Where the last pass took a norm, or 0.
    int carried_count;
    symbol *symbols; // Those in scope.
    int64_t symbol_count;
    int64_t symbol_capacity;
    int64_t condition_capacity;
    FILE *per_tensor; // The bodies of rule_per_tensor() and rule_per_element().
    FILE *per_element;
    int terms_written; // Each becomes a variable, with its number in the name.
} translation;

// ---- cursor.c

// Moves past `phrase`, if it comes next. Spaces divide its tokens.
bool accept_phrase(translation *self, const char *phrase);
instep_status expect_mark(translation *self, const char *mark);

// Says that `wanted` should come next.
void describe_unexpected(const translation *self, const char *wanted);
#define FAIL_UNEXPECTED(self, wanted) (describe_unexpected(self, wanted), INSTEP_ERROR_ARGUMENT)

// ---- symbols.c

instep_status declare_given_names(translation *self, bool is_built_in);

// Reads a name that is still free. `fresh` gets it, and is then for declare().
instep_status read_new_name(translation *self, symbol_kind kind, symbol *fresh);
instep_status declare(translation *self, symbol fresh);
instep_status reserve_constant(translation *self, int line, int *index);

// These read a name, and refuse it if this section may not use it so.
instep_status read_source(translation *self, term *source);
instep_status read_target(translation *self, term *target);

void leave_section(translation *self);

// What the present section does to the arrays.
rule_pass *present_pass(const translation *self);

// ---- expression.c, declarations.c, statements.c

instep_status read_expression(translation *self, expression *result);

// After the name that is assigned to: `= value`, or `+= value` and its kin.
instep_status read_assigned_value(translation *self, expression *result);

instep_status read_declarations(translation *self);
instep_status read_section_body(translation *self);

// ---- writer.c

// Where the present section's code goes.
FILE *section_code(const translation *self);

// Starts a statement: what follows counts as `line` of the rule.
void write_line(const translation *self, int line);

// Opens the block that the present pass alone runs.
void write_section_start(const translation *self);

// `declares` is whether this brings a local variable into being.
void write_assignment(translation *self, const term *target, bool declares,
                      const expression *value);
void write_norm(translation *self, int constant, const expression *value);
void write_if(translation *self, const expression *test);

// Has a fact or a carried value copied to a constant, just before the present pass.
void write_copy(const translation *self, const term *source, int constant);

typedef struct rule_bodies {
    char *per_tensor;
    char *per_element;
} rule_bodies;

// Each writes one of an update_rule's texts, from the bodies in its language.
typedef void text_writer(FILE *out, const update_rule *rule, const rule_bodies *bodies);
text_writer write_c_rule, write_wgsl_rule;
