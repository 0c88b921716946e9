#include "single/calculator/draft.h"

#include "base/array.h"

#include <stdlib.h>

operand new_variable(draft *code)
{
    return (operand){.variable = code->variable_count++};
}

// Returns its place, or NO_JUMP if there is no room.
static int append(draft *code, draft_instruction added)
{
    const int place = code->count++;
    if (place >= MAX_INSTRUCTIONS) {
        return NO_JUMP;
    }
    code->instructions[place] = added;
    return place;
}

void emit_copy(draft *code, operand result, operand value)
{
    append(code, (draft_instruction){DO_COPY, result.variable, value, value, 0});
}

void emit_into(draft *code, operand result, int operation, operand left, operand right)
{
    // An instruction has room for one number.
    if (left.variable == NO_VARIABLE && right.variable == NO_VARIABLE &&
        double_bits(left.number) != double_bits(right.number)) {
        const operand held = new_variable(code);
        emit_copy(code, held, left);
        left = held;
    }
    append(code, (draft_instruction){operation, result.variable, left, right, 0});
}

operand emit(draft *code, int operation, operand left, operand right)
{
    const operand result = new_variable(code);
    emit_into(code, result, operation, left, right);
    return result;
}

int jump_unless(draft *code, operand test, int list)
{
    return append(code, (draft_instruction){DO_JUMP_UNLESS, NO_VARIABLE, test, test, list});
}

int jump(draft *code, int list)
{
    return jump_unless(code, number_operand(0), list);
}

void land_jumps(draft *code, int list)
{
    while (list != NO_JUMP) {
        draft_instruction *waiting = &code->instructions[list];
        list = waiting->jump;
        waiting->jump = code->count;
    }
}

void jump_back(draft *code, int place)
{
    jump(code, place);
}

// ---- Registers

// The instructions from the first that mentions a variable to the last that may need it.
typedef struct lifetime {
    bool has_begun;
    int first;
    int last;
    u8 place; // Its register.
} lifetime;

static void mention(lifetime *lives, int variable, int now)
{
    if (variable != NO_VARIABLE) {
        lifetime *life = &lives[variable];
        *life = (lifetime){true, life->has_begun ? life->first : now, now, (u8)variable};
    }
}

static void find_lifetimes(const draft *code, lifetime *lives)
{
    for (int now = 0; now < code->count; now++) {
        const draft_instruction *next = &code->instructions[now];
        mention(lives, next->left.variable, now);
        mention(lives, next->right.variable, now);
        mention(lives, next->result, now);
        // What comes into a loop is needed until its end.
        const bool loops = next->operation == DO_JUMP_UNLESS && next->jump <= now;
        for (int i = 0; loops && i < code->variable_count; i++) {
            if (lives[i].first < next->jump && lives[i].last >= next->jump) {
                lives[i].last = now;
            }
        }
    }
}

static instep_status assign_registers(const draft *code, int given_registers, lifetime *lives)
{
    int busy_until[REGISTERS] = {0};
    for (int now = 0; now < code->count; now++) {
        const int variable = code->instructions[now].result;
        if (variable < given_registers || lives[variable].first != now) {
            continue;
        }
        int place = given_registers;
        while (place < REGISTERS && busy_until[place] > now) {
            place++;
        }
        if (place == REGISTERS) {
            return FAIL(INSTEP_ERROR_UNSUPPORTED, "it needs more than %d values at once",
                        REGISTERS - given_registers);
        }
        busy_until[place] = lives[variable].last;
        lives[variable].place = (u8)place;
    }
    return INSTEP_OK;
}

static u8 place_of(const lifetime *lives, int variable)
{
    return variable == NO_VARIABLE ? IMMEDIATE : lives[variable].place;
}

instep_status draft_finish(const draft *code, int given_registers, instruction *finished)
{
    if (code->count > MAX_INSTRUCTIONS) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "it takes %d instructions, and %d are allowed",
                    code->count, MAX_INSTRUCTIONS);
    }
    lifetime *lives = NULL;
    TRY(NEW_ARRAY(lives, code->variable_count));
    find_lifetimes(code, lives);
    const instep_status status = assign_registers(code, given_registers, lives);
    for (int i = 0; i < code->count; i++) {
        const draft_instruction *next = &code->instructions[i];
        finished[i] = (instruction){
            .operation = (u8)next->operation,
            .result = place_of(lives, next->result),
            .left = place_of(lives, next->left.variable),
            .right = place_of(lives, next->right.variable),
            .jump = (u32)next->jump,
            .number = next->left.variable == NO_VARIABLE ? next->left.number : next->right.number,
        };
    }
    free(lives);
    return status;
}
