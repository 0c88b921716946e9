#include "adafactor/lines.h"

KERNEL adafactor_lines(MEMORY(owners), MEMORY(stacks), MEMORY(constants), MEMORY(variances),
                       MEMORY(factors), MEMORY(sums), adafactor_launch launch)
{
    GLOBAL const matrix_stack *stack =
        VIEW(const matrix_stack, stacks) + VIEW(const u32, owners)[GROUP_INDEX];
    line_thread(launch.phase, stack, VIEW(const coefficients, constants) + stack->tensor,
                VIEW(void, variances), VIEW(void, factors), VIEW(void, sums), GROUP_INDEX,
                THREAD_INDEX);
}
