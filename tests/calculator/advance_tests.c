// The rules' coefficients, and the counters of the tensors.
#include "calculator/twins.h"

#include "base/text.h"
#include "single/rules/translate.h"
#include "single/update/step_kernels.h"

#include "update/norm.h"

#define INSERT "every_feature_code.h"
#include "update/rule.h"

#include <stdlib.h>

// Each tensor has a group of its own.
typedef struct model {
    const update_rule *rule;
    int64_t tensors;
    segment *parts;
    step_settings *settings;
    double (*options)[MAX_OPTIONS];
    verdict decided;
    u64 *tally;
    u64 *norms;
    progress *records;
    coefficients *constants;
} model;

enum { SLOT_BINS = MAX_NORMS * TALLY_BINS };

static double draw_option(uint64_t *seed, const hyperparameter *option)
{
    const double drawn = PICK(seed, option->initial, 0, 1, 1000, 1 - random_size(seed, -20, 0),
                              random_size(seed, -12, 4), -random_size(seed, -4, 2));
    return hyperparameter_check(option, drawn) == INSTEP_OK ? drawn : option->initial;
}

static void draw_tensor(uint64_t *seed, model *drawn, int64_t t)
{
    segment *part = &drawn->parts[t];
    *part =
        (segment){.batch = t % 16 == 9, .group = (u32)t, .norm_slot = (u32)t, .dims = (u32)t % 5};
    part->rows = 1 + random_below(seed, 1 << 20);
    part->columns = 1 + random_below(seed, 1 << 20);
    part->elements = 3 * part->rows * part->columns;
    part->seed = random_bits(seed);
    drawn->tally[TALLY_GRADIENTS + t] = t % 16 == 5 ? 0 : 1 + t % 3;
    drawn->records[t].steps = (i64)PICK(seed, 0, 0, 0, 3, 998, 123456, UINT32_MAX, 0x1p45);
    for (int i = 0; i < MAX_OPTIONS; i++) {
        const hyperparameter *option = rule_option(drawn->rule, i);
        drawn->options[t][i] = option ? draw_option(seed, option) : 0;
    }
}

static model new_model(uint64_t *seed, const update_rule *rule, int64_t tensors)
{
    model drawn = {
        .rule = rule,
        .tensors = tensors,
        .parts = host_array(tensors, sizeof(segment)),
        .settings =
            host_array(1, (int64_t)(sizeof(step_settings) + tensors * sizeof *drawn.options)),
        .decided = {.applies = true},
        .tally = host_array(TALLY_GRADIENTS + tensors, sizeof(u64)),
        .norms = host_array(tensors * SLOT_BINS, sizeof(u64)),
        .records = host_array(tensors, sizeof(progress)),
        .constants = host_array(tensors, sizeof(coefficients)),
    };
    drawn.options = (void *)(drawn.settings + 1);
    drawn.settings->max_grad_value = PICK(seed, INFINITY, 0.1);
    for (int64_t t = 0; t < tensors; t++) {
        draw_tensor(seed, &drawn, t);
    }
    return drawn;
}

static void free_model(model *freed)
{
    free(freed->parts);
    free(freed->settings);
    free(freed->tally);
    free(freed->norms);
    free(freed->records);
    free(freed->constants);
}

static void draw_norms(uint64_t *seed, model *run, int count)
{
    for (int64_t t = 0; t < run->tensors; t++) {
        for (int i = 0; i < count * (t % 7); i++) {
            const double squares =
                t % 31 == 1 ? PICK(seed, INFINITY, NAN) : random_size(seed, -40, 20);
            deposit_into(run->norms + norm_bins((u32)t, (u32)(i % count)), squares);
        }
    }
}

static void advance_both(uint64_t *seed, model *run, u64 formats, int pass)
{
    const int norms = pass > 0 && pass < MAX_PASSES ? run->rule->passes[pass - 1].norms : 0;
    draw_norms(seed, run, norms);
    const int64_t count = run->tensors;
    const launch_range range = {
        .plan = {.formats = formats, .pass = (u32)pass, .norms = (u32)norms},
        .host_rule = (uintptr_t)run->rule,
        .end = (u32)count,
        .rule_values = (u64)run->rule->value_count};
    program compiled;
    assert_ok(advance_program(run->rule, &compiled));
    assert_twins_agree(&(twin_launch){
        run->rule->name,
        calculating_advance_request(),
        (count + CALCULATOR_THREADS - 1) / CALCULATOR_THREADS,
        {{"the segments", run->parts, count * (int64_t)sizeof(segment)},
         {"the settings", run->settings, (char *)(run->options + count) - (char *)run->settings},
         {"the verdict", &run->decided, sizeof(verdict)},
         {"the tally", run->tally, (TALLY_GRADIENTS + count) * (int64_t)sizeof(u64)},
         {"the norms", run->norms, count * SLOT_BINS * (int64_t)sizeof(u64)},
         {"the progress", run->records, count * (int64_t)sizeof(progress)},
         {"the coefficients", run->constants, count * (int64_t)sizeof(coefficients)},
         {"the program", compiled.instructions, compiled.bytes}},
        &range,
        sizeof range,
    });
    free(compiled.instructions);
}

static void step_both(uint64_t *seed, model *run, u64 formats)
{
    run->decided.gradient_norm = random_size(seed, -45, 10);
    run->decided.gradient_factor = random_size(seed, -20, 1);
    for (int pass = 0; pass == 0 || pass < run->rule->pass_count; pass++) {
        advance_both(seed, run, formats, pass);
    }
}

#define STORED(array, format) ((u64)(format) << 4 * (array))

static const update_rule *find_rule(rule_book *book, const char *name)
{
    const named_rule *found = NULL;
    assert_ok(rule_book_find(book, name, &found));
    return found->rule;
}

static void every_built_in_rule_has_the_cpus_coefficients(void **state)
{
    (void)state;
    uint64_t seed = 5;
    rule_book book = {0};
    for (int i = 0; built_in_rule_name(i); i++) {
        model run = new_model(&seed, find_rule(&book, built_in_rule_name(i)), 100);
        step_both(&seed, &run, STORED(ARRAY_WEIGHTS, FP32));
        step_both(&seed, &run, STORED(ARRAY_WEIGHTS, FP64));
        assert_true(run.constants[0].active);
        free_model(&run);
    }
    rule_book_free(&book);
}

static void the_wrappers_and_skipped_steps_count_as_on_the_cpu(void **state)
{
    (void)state;
    uint64_t seed = 6;
    rule_book book = {0};
    model run = new_model(&seed, find_rule(&book, "lamb"), 100);
    const u64 formats = STORED(ARRAY_SLOW, FP32) | STORED(ARRAY_AVERAGE, BF16);
    for (int step = 0; step < 6; step++) {
        for (int64_t t = 0; t < run.tensors; t++) {
            run.options[t][OPTION_LOOKAHEAD_STEPS] = (double)(t % 4);
            run.options[t][OPTION_EMA_DECAY] = PICK(&seed, 0, 0.999);
            run.records[t].is_remembered &= random_below(&seed, 4) > 0;
        }
        run.decided.applies = step != 3;
        for (int pass = PASS_REMEMBER; pass < PASS_COUNT; pass++) {
            advance_both(&seed, &run, formats, pass);
        }
        step_both(&seed, &run, formats);
    }
    free_model(&run);
    rule_book_free(&book);
}

static void a_users_rule_has_the_bits_of_its_c(void **state)
{
    (void)state;
    uint64_t seed = 7;
    char *text = read_test_file("every_feature.rule");
    update_rule rule;
    assert_ok(rule_translate("every_feature", text, false, &rule));
    rule.host_fp32 = &(host_rule){.per_tensor = rule_per_tensor};
    model run = new_model(&seed, &rule, 2000);
    for (int64_t t = 0; t < run.tensors; t++) {
        for (int i = 0; i < rule.option_count; i++) {
            const double any = random_double(&seed);
            run.options[t][i] =
                PICK(&seed, isnan(any) ? NAN : any, random_size(&seed, -6, 6),
                     random_float(&seed) * 760.0, PICK(&seed, 0, -0.0, 1, -2, INFINITY));
        }
    }
    step_both(&seed, &run, 0);
    free_model(&run);
    rule_free(&rule);
    free(text);
}

// ---- Limits

// A rule with `statement` so many times per tensor, each with its number in place of any %d.
static void repeat_in_rule(const char *statement, int times, const char *end, update_rule *rule)
{
    char text[32768] = "version 1\noption a = 1\noption b = 1\nper tensor: var x = 1; if (1) {\n";
    for (int i = 0; i < times; i++) {
        APPEND_TEXT(text, statement, i);
    }
    APPEND_TEXT(text, "%s}\nper element: weight = x;\n", end);
    assert_ok(rule_translate("long", text, false, rule));
}

static int powers_in_rule;

static void multiply_by_powers(int pass, tensor_scope *tensor)
{
    (void)pass;
    tensor->values[2] = 1;
    for (int i = 0; i < powers_in_rule; i++) {
        tensor->values[2] *= portable_power(tensor->values[0], tensor->values[1]);
    }
}

// Nothing takes more turns of a loop for its length than a power with a long exponent and a
// fraction.
static void the_longest_program_runs_to_its_end(void **state)
{
    (void)state;
    update_rule rule;
    program compiled;
    for (instep_status status = INSTEP_OK; status == INSTEP_OK;) {
        repeat_in_rule("x *= power(a, b);", ++powers_in_rule + 1, "", &rule);
        status = advance_program(&rule, &compiled);
        free(compiled.instructions);
        rule_free(&rule);
    }
    assert_non_null(strstr(instep_error_message(), "instructions"));
    assert_true(powers_in_rule >= 24);
    repeat_in_rule("x *= power(a, b);", powers_in_rule, "", &rule);
    rule.host_fp32 = &(host_rule){.per_tensor = multiply_by_powers};
    uint64_t seed = 8;
    model run = new_model(&seed, &rule, 8);
    for (int64_t t = 0; t < run.tensors; t++) {
        run.options[t][0] = 1 - 0x1p-53;
        run.options[t][1] = t % 2 ? 0x1p52 - 0.5 : 0x1p62 - 0x1p9;
    }
    step_both(&seed, &run, 0);
    free_model(&run);
    rule_free(&rule);
}

static void too_many_values_at_once_are_refused(void **state)
{
    (void)state;
    char sum[2048] = "x = 0";
    for (int i = 0; i < REGISTERS; i++) {
        APPEND_TEXT(sum, "; x += v%d", i);
    }
    APPEND_TEXT(sum, ";");
    update_rule rule;
    repeat_in_rule("let v%d = a / b;", REGISTERS, sum, &rule);
    program compiled;
    assert_fails(advance_program(&rule, &compiled), INSTEP_ERROR_UNSUPPORTED, "per tensor",
                 "values at once");
    free(compiled.instructions);
    rule_free(&rule);
}

int run_advance_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_built_in_rule_has_the_cpus_coefficients),
        cmocka_unit_test(the_wrappers_and_skipped_steps_count_as_on_the_cpu),
        cmocka_unit_test(a_users_rule_has_the_bits_of_its_c),
        cmocka_unit_test(the_longest_program_runs_to_its_end),
        cmocka_unit_test(too_many_values_at_once_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
