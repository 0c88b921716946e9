// generate_layouts OUTPUT.wgsl
// WGSL cannot read the headers that describe the step's tables. So the build runs this, to write
// what kernels include as "layouts.wgsl":
//   const BLOCK_ELEMENTS = 1024u;     an enum's value
//   const segment_first_block = 2u;   where a field starts, in 32-bit words
//   const instruction_left_BYTE = 2u; the same in bytes, for a field that is no whole word
//   const segment_WORDS = 40u;        a struct's size
#include "base/arithmetic.h"

#include "calculator/instructions.h"
#include "schedule/apply.h"
#include "update/norm.h"
#include "update/scope.h"
#include "update/sum_rows.h"
#include "update/window.h"

#include <stddef.h>
#include <stdio.h>

typedef struct constant {
    const char *name;
    size_t value;
} constant;

// clang-format off
#define VALUE(name) {#name, name}
#define FIELD(type, name) {#type "_" #name, offsetof(type, name) / sizeof(u32)}
#define BYTE(type, name) {#type "_" #name "_BYTE", offsetof(type, name)}
#define WORDS(type) {#type "_WORDS", sizeof(type) / sizeof(u32)}

static const constant constants[] = {
    VALUE(BLOCK_ELEMENTS), VALUE(QUAD),
    VALUE(MEASURE_LANES), VALUE(MEASURE_THREADS), VALUE(MEASURE_BLOCKS),
    VALUE(MAX_RULE_OPTIONS), VALUE(MAX_RULE_VALUES), VALUE(MAX_STATES), VALUE(MAX_CARRIED),
    VALUE(MAX_PASSES), VALUE(MAX_NORMS), VALUE(MAX_OPTIONS),
    VALUE(OPTION_LOOKAHEAD_STEPS), VALUE(OPTION_LOOKAHEAD_ALPHA), VALUE(OPTION_EMA_DECAY),
    VALUE(OPTION_SAM_RHO),
    VALUE(ARRAY_GRADIENT), VALUE(ARRAY_WEIGHTS), VALUE(ARRAY_DIRECTION), VALUE(ARRAY_REMAINDER),
    VALUE(ARRAY_SLOW), VALUE(ARRAY_AVERAGE), VALUE(ARRAY_STATE), VALUE(ARRAY_COUNT),
    VALUE(ABSENT), VALUE(SIGNED_BYTES), VALUE(UNSIGNED_BYTES), VALUE(REMAINDER_8),
    VALUE(REMAINDER_16), VALUE(FACTORED),
    VALUE(BYTES_RUN), VALUE(BYTES_IN_BLOCK), VALUE(BYTES_LOST_BITS),
    VALUE(PASS_WRAP), VALUE(PASS_REMEMBER), VALUE(PASS_EVALUATE), VALUE(PASS_AVERAGE),
    VALUE(PASS_PERTURB),
    VALUE(VALUE_GRADIENT_FACTOR), VALUE(VALUE_GRADIENT_LIMIT), VALUE(VALUE_LOOKAHEAD_LAG),
    VALUE(VALUE_AVERAGE_GAIN), VALUE(VALUE_RULE), VALUE(VALUE_COUNT),
    VALUE(TALLY_BINS), VALUE(TALLY_COPIES), VALUE(TALLY_MICRO_BATCHES), VALUE(TALLY_ANNOUNCED),
    VALUE(TALLY_FINGERPRINTS), VALUE(TALLY_GRADIENTS),
    VALUE(BIN_SPAN), VALUE(BIN_INFINITE), VALUE(BIN_NAN),
    VALUE(ALARM_NONE), VALUE(ALARM_SKIPS), VALUE(ALARM_MISMATCH),
    VALUE(SUM_THREADS), VALUE(SUM_ELEMENTS),
    VALUE(CURVE_FLAT), VALUE(ROLE_FACTOR),
    VALUE(REGISTER_CURVE), VALUE(REGISTER_ROLE), VALUE(REGISTER_STEP), VALUE(REGISTER_SET),
    VALUE(REGISTERS), VALUE(IMMEDIATE),
    VALUE(DO_STOP), VALUE(DO_JUMP_UNLESS), VALUE(DO_NEGATE), VALUE(DO_OR), VALUE(DO_AND),
    VALUE(DO_EQUAL), VALUE(DO_UNEQUAL), VALUE(DO_LESS), VALUE(DO_AT_MOST), VALUE(DO_ADD),
    VALUE(DO_SUBTRACT), VALUE(DO_MULTIPLY), VALUE(DO_DIVIDE), VALUE(DO_SQUARE_ROOT),
    VALUE(DO_TRUNCATE), VALUE(DO_TWO_TO_THE), VALUE(DO_EXPONENT_OF), VALUE(DO_TIMES_WHOLE_POWER),

    BYTE(instruction, operation), BYTE(instruction, result), BYTE(instruction, left),
    BYTE(instruction, right), FIELD(instruction, jump), FIELD(instruction, number),

    WORDS(segment), FIELD(segment, count), FIELD(segment, first_block), FIELD(segment, batch),
    FIELD(segment, arrays), FIELD(segment, begin), FIELD(segment, elements), FIELD(segment, rows),
    FIELD(segment, columns), FIELD(segment, seed), FIELD(segment, dims), FIELD(segment, group),
    FIELD(segment, norm_slot), FIELD(segment, tensor),

    WORDS(coefficients), FIELD(coefficients, active), FIELD(coefficients, looks_back),
    FIELD(coefficients, noise_key), FIELD(coefficients, narrow), FIELD(coefficients, wide),

    WORDS(progress), FIELD(progress, steps), FIELD(progress, averaged_steps),
    FIELD(progress, fast_steps), FIELD(progress, is_remembered), FIELD(progress, has_stepped),
    FIELD(progress, is_fresh), FIELD(progress, is_averaging), FIELD(progress, carried),

    WORDS(step_settings), FIELD(step_settings, max_grad_norm), FIELD(step_settings, max_grad_value),
    FIELD(step_settings, skip_nonfinite), FIELD(step_settings, max_skips),
    FIELD(step_settings, divisor), FIELD(step_settings, loss_scaling),
    FIELD(step_settings, min_scale), FIELD(step_settings, growth_factor),
    FIELD(step_settings, backoff_factor), FIELD(step_settings, growth_interval),
    FIELD(step_settings, takes_mean), FIELD(step_settings, measures_norm),
    FIELD(step_settings, fingerprints),

    FIELD(loss_scaler, scale), FIELD(loss_scaler, clean_steps),

    FIELD(verdict, steps), FIELD(verdict, skipped_steps), FIELD(verdict, skips_in_a_row),
    FIELD(verdict, mismatched_steps), FIELD(verdict, gradient_norm), FIELD(verdict, clip_factor),
    FIELD(verdict, gradient_factor), FIELD(verdict, applies), FIELD(verdict, alarm),
    FIELD(verdict, last_skip), FIELD(verdict, first_not_finite),

    FIELD(decide_launch, tensors), FIELD(decide_launch, is_probe),

    FIELD(pass_plan, formats), FIELD(pass_plan, pass), FIELD(pass_plan, norms),

    FIELD(launch_range, plan), FIELD(launch_range, first), FIELD(launch_range, end),
    FIELD(launch_range, batch), FIELD(launch_range, skips_absent), FIELD(launch_range, rule_values),

    FIELD(window_launch, origins),

    FIELD(sum_parameters, count), FIELD(sum_parameters, rows), FIELD(sum_parameters, keeps_target),

    FIELD(tensor_scope, step), FIELD(tensor_scope, fresh), FIELD(tensor_scope, elements),
    FIELD(tensor_scope, dims), FIELD(tensor_scope, rows), FIELD(tensor_scope, columns),
    FIELD(tensor_scope, epsilon), FIELD(tensor_scope, norms), FIELD(tensor_scope, carried),
    FIELD(tensor_scope, values), WORDS(tensor_scope),

    WORDS(stretch), FIELD(stretch, begin), FIELD(stretch, end), FIELD(stretch, to),
    FIELD(stretch, curve), FIELD(stretch, role),

    FIELD(apply_parameters, slots),
};
// clang-format on

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: generate_layouts OUTPUT.wgsl\n", stderr);
        return 2;
    }
    FILE *out = fopen(argv[1], "w");
    for (int i = 0; out && i < COUNT_OF(constants); i++) {
        fprintf(out, "const %s = %zuu;\n", constants[i].name, constants[i].value);
    }
    const bool is_sound = out && !ferror(out);
    if (!out || fclose(out) != 0 || !is_sound) {
        perror(argv[1]);
        return 1;
    }
    return 0;
}
