// A program in the making. It has a new variable for every result, and registers only at the end.
#pragma once

#include "single/calculator/program.h"

enum { NO_VARIABLE = -1, NO_JUMP = -1 };

// A variable, or else a number. The first variables are the given registers.
typedef struct operand {
    int variable;
    double number;
} operand;

typedef struct draft_instruction {
    int operation;
    int result;
    operand left;
    operand right;
    int jump;
} draft_instruction;

// Past MAX_INSTRUCTIONS it only counts, and draft_finish refuses it.
typedef struct draft {
    draft_instruction *instructions;
    int count;
    int variable_count;
} draft;

static inline operand number_operand(double number)
{
    return (operand){NO_VARIABLE, number};
}

operand new_variable(draft *code);
void emit_into(draft *code, operand result, int operation, operand left, operand right);
void emit_copy(draft *code, operand result, operand value);

// Returns the new variable that gets the result.
operand emit(draft *code, int operation, operand left, operand right);

// A jump forward waits in a list, which starts as NO_JUMP, until land_jumps sends all on the list
// to the next instruction. These two return the longer list.
int jump_unless(draft *code, operand test, int list);
int jump(draft *code, int list);
void land_jumps(draft *code, int list);

void jump_back(draft *code, int place);

// Writes code->count instructions.
instep_status draft_finish(const draft *code, int given_registers, instruction *finished);
