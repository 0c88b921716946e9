// The public calls, and the checks of their operands.
#include "single/ops/elementwise/elementwise.h"

#include "single/ops/elementwise/map.h"

#include <instep/ops/elementwise.h>

enum { BINARY_BASE = DO_ADD - INSTEP_ADD, COMPARISON_BASE = DO_EQUAL - INSTEP_EQUAL };
_Static_assert((int)DO_SILU == INSTEP_SILU && DO_POWER == BINARY_BASE + INSTEP_POWER &&
                   DO_GREATER_EQUAL == COMPARISON_BASE + INSTEP_GREATER_EQUAL,
               "the kernels' operations follow the public ones");

// ---- For other operations

instep_status elementwise_copy(instep_stream *stream, const operand *input, const operand *output)
{
    return map_run(stream, &(map_job){DO_COPY, .slots = {input, [MAP_INPUTS] = output}});
}

instep_status elementwise_fill(instep_stream *stream, double value, const operand *output)
{
    return map_run(stream, &(map_job){DO_FILL, .scalar = value, .slots[MAP_INPUTS] = output});
}

instep_status elementwise_scale(instep_stream *stream, double factor, const operand *input,
                                const operand *output)
{
    return map_run(stream,
                   &(map_job){DO_SCALE, .scalar = factor, .slots = {input, [MAP_INPUTS] = output}});
}

instep_status elementwise_add(instep_stream *stream, const operand *left, const operand *right,
                              const operand *output)
{
    return map_run(stream, &(map_job){DO_ADD, .slots = {left, right, [MAP_INPUTS] = output}});
}

// ---- Checks

static instep_status require_listed(const char *call, const char *type, int value, int first,
                                    int last)
{
    if (value < first || value > last) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: %d is not %s", call, value, type);
    }
    return INSTEP_OK;
}

static instep_status require_activation(const char *call, instep_unary_operation activation)
{
    return require_listed(call, "an activation", (int)activation, INSTEP_RELU, INSTEP_SILU);
}

// Broadcasts the inputs in `slots`, and runs the job on all that have a name.
static instep_status run(instep_stream *stream, map_job job, operand slots[MAP_SLOTS])
{
    const operand *output = &slots[MAP_INPUTS];
    for (int slot = 0; slot < MAP_SLOTS; slot++) {
        job.slots[slot] = slots[slot].name ? &slots[slot] : NULL;
    }
    for (int slot = 0; slot < MAP_INPUTS && job.slots[slot]; slot++) {
        TRY(job.form == FORM_PLAIN ? operand_broadcast(&slots[slot], output->dims, output->shape)
                                   : require_same_shape(&slots[slot], &slots[0]));
    }
    for (int slot = MAP_INPUTS; slot < MAP_SLOTS && job.slots[slot]; slot++) {
        TRY(job.slots[0] ? require_same_shape(&slots[slot], &slots[0]) : INSTEP_OK);
        TRY(slot > MAP_INPUTS ? require_apart(&slots[slot], output) : INSTEP_OK);
        for (int input = 0; input < MAP_INPUTS && job.slots[input]; input++) {
            TRY(require_apart_or_same(&slots[slot], &slots[input]));
        }
    }
    return map_run(stream, &job);
}

// ---- The calls

instep_status instep_copy(instep_stream *stream, const instep_tensor *input,
                          const instep_tensor *output)
{
    operand slots[MAP_SLOTS] = {0};
    TRY(READ_OPERAND(stream, input, TAKES_ANY, &slots[0]));
    TRY(READ_OUTPUT(stream, output, TAKES_ANY, &slots[MAP_INPUTS]));
    return run(stream, (map_job){.operation = DO_COPY}, slots);
}

instep_status instep_fill(instep_stream *stream, double value, const instep_tensor *output)
{
    operand filled;
    TRY(READ_OUTPUT(stream, output, TAKES_ANY, &filled));
    return elementwise_fill(stream, value, &filled);
}

instep_status instep_unary(instep_stream *stream, instep_unary_operation operation,
                           const instep_tensor *input, const instep_tensor *output)
{
    TRY(require_listed(__func__, "an instep_unary_operation", (int)operation, INSTEP_NEGATE,
                       INSTEP_SILU));
    const unsigned types = operation <= INSTEP_SQUARE ? TAKES_ANY : TAKES_FLOATS;
    operand slots[MAP_SLOTS] = {0};
    TRY(READ_OPERAND(stream, input, types, &slots[0]));
    TRY(READ_OUTPUT(stream, output, types, &slots[MAP_INPUTS]));
    TRY(require_same_kind(&slots[MAP_INPUTS], &slots[0]));
    return run(stream, (map_job){.operation = (int)operation}, slots);
}

instep_status instep_binary(instep_stream *stream, instep_binary_operation operation,
                            const instep_tensor *left, const instep_tensor *right,
                            const instep_tensor *output)
{
    TRY(require_listed(__func__, "an instep_binary_operation", (int)operation, INSTEP_ADD,
                       INSTEP_POWER));
    const unsigned types = operation <= INSTEP_MAXIMUM ? TAKES_ANY : TAKES_FLOATS;
    operand slots[MAP_SLOTS] = {0};
    TRY(READ_OPERAND(stream, left, types, &slots[0]));
    TRY(READ_OPERAND(stream, right, types, &slots[1]));
    TRY(READ_OUTPUT(stream, output, types, &slots[MAP_INPUTS]));
    TRY(require_same_kind(&slots[1], &slots[0]));
    TRY(require_same_kind(&slots[MAP_INPUTS], &slots[0]));
    return run(stream, (map_job){.operation = BINARY_BASE + (int)operation}, slots);
}

instep_status instep_scale(instep_stream *stream, double factor, const instep_tensor *input,
                           const instep_tensor *output)
{
    operand slots[MAP_SLOTS] = {0};
    TRY(READ_OPERAND(stream, input, TAKES_FLOATS, &slots[0]));
    TRY(READ_OUTPUT(stream, output, TAKES_FLOATS, &slots[MAP_INPUTS]));
    return run(stream, (map_job){DO_SCALE, .scalar = factor}, slots);
}

instep_status instep_compare(instep_stream *stream, instep_comparison comparison,
                             const instep_tensor *left, const instep_tensor *right,
                             const instep_tensor *mask)
{
    TRY(require_listed(__func__, "an instep_comparison", (int)comparison, INSTEP_EQUAL,
                       INSTEP_GREATER_EQUAL));
    operand slots[MAP_SLOTS] = {0};
    TRY(READ_OPERAND(stream, left, TAKES_ANY, &slots[0]));
    TRY(READ_OPERAND(stream, right, TAKES_ANY, &slots[1]));
    TRY(READ_OUTPUT(stream, mask, TAKES_MASK, &slots[MAP_INPUTS]));
    TRY(require_same_kind(&slots[1], &slots[0]));
    return run(stream, (map_job){.operation = COMPARISON_BASE + (int)comparison}, slots);
}

instep_status instep_where(instep_stream *stream, const instep_tensor *mask,
                           const instep_tensor *if_true, const instep_tensor *if_false,
                           const instep_tensor *output)
{
    operand slots[MAP_SLOTS] = {0};
    TRY(READ_OPERAND(stream, mask, TAKES_MASK, &slots[0]));
    TRY(READ_OPERAND(stream, if_true, TAKES_ANY, &slots[1]));
    TRY(READ_OPERAND(stream, if_false, TAKES_ANY, &slots[2]));
    TRY(READ_OUTPUT(stream, output, TAKES_ANY, &slots[MAP_INPUTS]));
    TRY(require_same_kind(&slots[2], &slots[1]));
    TRY(require_same_kind(&slots[MAP_INPUTS], &slots[1]));
    return run(stream, (map_job){.operation = DO_WHERE}, slots);
}

instep_status instep_masked_fill(instep_stream *stream, double value, const instep_tensor *mask,
                                 const instep_tensor *input, const instep_tensor *output)
{
    operand slots[MAP_SLOTS] = {0};
    TRY(READ_OPERAND(stream, mask, TAKES_MASK, &slots[0]));
    TRY(READ_OPERAND(stream, input, TAKES_ANY, &slots[1]));
    TRY(READ_OUTPUT(stream, output, TAKES_ANY, &slots[MAP_INPUTS]));
    TRY(require_same_kind(&slots[MAP_INPUTS], &slots[1]));
    return run(stream, (map_job){DO_MASKED_FILL, .scalar = value}, slots);
}

instep_status instep_unary_backward(instep_stream *stream, instep_unary_operation activation,
                                    const instep_tensor *input,
                                    const instep_tensor *output_gradient,
                                    const instep_tensor *input_gradient)
{
    TRY(require_activation(__func__, activation));
    operand slots[MAP_SLOTS] = {0};
    TRY(READ_OPERAND(stream, input, TAKES_FLOATS, &slots[0]));
    TRY(READ_OPERAND(stream, output_gradient, TAKES_FLOATS, &slots[1]));
    TRY(READ_OUTPUT(stream, input_gradient, TAKES_FLOATS, &slots[MAP_INPUTS]));
    return run(stream, (map_job){(int)activation, .form = FORM_BACKWARD}, slots);
}

instep_status instep_gate(instep_stream *stream, instep_unary_operation activation,
                          const instep_tensor *gate, const instep_tensor *value,
                          const instep_tensor *output)
{
    TRY(require_activation(__func__, activation));
    operand slots[MAP_SLOTS] = {0};
    TRY(READ_OPERAND(stream, gate, TAKES_FLOATS, &slots[0]));
    TRY(READ_OPERAND(stream, value, TAKES_FLOATS, &slots[1]));
    TRY(READ_OUTPUT(stream, output, TAKES_FLOATS, &slots[MAP_INPUTS]));
    return run(stream, (map_job){(int)activation, .form = FORM_GATE}, slots);
}

instep_status instep_gate_backward(instep_stream *stream, instep_unary_operation activation,
                                   const instep_tensor *gate, const instep_tensor *value,
                                   const instep_tensor *output_gradient,
                                   const instep_tensor *gate_gradient,
                                   const instep_tensor *value_gradient)
{
    TRY(require_activation(__func__, activation));
    operand slots[MAP_SLOTS] = {0};
    TRY(READ_OPERAND(stream, gate, TAKES_FLOATS, &slots[0]));
    TRY(READ_OPERAND(stream, value, TAKES_FLOATS, &slots[1]));
    TRY(READ_OPERAND(stream, output_gradient, TAKES_FLOATS, &slots[2]));
    TRY(READ_OUTPUT(stream, gate_gradient, TAKES_FLOATS, &slots[MAP_INPUTS]));
    TRY(READ_OUTPUT(stream, value_gradient, TAKES_FLOATS, &slots[MAP_INPUTS + 1]));
    return run(stream, (map_job){(int)activation, .form = FORM_GATE_BACKWARD}, slots);
}
