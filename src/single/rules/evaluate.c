// Conditions on the options are decided on the host, where no compiler is at hand.
#include "single/rules/expression.h"

static double operate(operation does, double left, double right)
{
    switch (does) {
    case TERM_NEGATE:
        return -left;
    case TERM_NOT:
        return left == 0;
    case TERM_OR:
        return left != 0 || right != 0;
    case TERM_AND:
        return left != 0 && right != 0;
    case TERM_EQUAL:
        return left == right;
    case TERM_UNEQUAL:
        return left != right;
    case TERM_LESS:
        return left < right;
    case TERM_AT_MOST:
        return left <= right;
    case TERM_GREATER:
        return left > right;
    case TERM_AT_LEAST:
        return left >= right;
    case TERM_ADD:
        return left + right;
    case TERM_SUBTRACT:
        return left - right;
    case TERM_MULTIPLY:
        return left * right;
    default:
        return left / right;
    }
}

bool expression_holds(const expression *test, const double *options)
{
    double values[MAX_TERMS] = {0};
    for (int i = 0; i < test->count; i++) {
        const term *part = &test->terms[i];
        if (part->operand_count > 0) {
            values[i] = operate(part->does, values[part->operands[0]], values[part->operands[1]]);
        } else {
            values[i] = part->does == TERM_NAME ? options[part->index] : part->number;
        }
    }
    return values[test->count - 1] != 0;
}
