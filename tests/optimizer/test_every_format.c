// test_every_format [PART]: every rule in fp64, in each narrow format, and inside the wrappers.
// That takes hundreds of kernels, so on CUDA each part is a run of its own: see CMakeLists.txt.
#include "optimizer/repertoire.h"
#include "optimizer/same_bits.h"
#include "optimizer/trial.h"
#include "support/checks.h"
#include "support/webgpu.h"

#define PART(test, number)                                                                         \
    {                                                                                              \
        .name = #test "_" #number, .test_func = (test), .initial_state = &(int){number},           \
    }

static int number_of(void **state)
{
    return *(const int *)*state;
}

// Puts Lookahead, the average and SAM around every `stride`th group.
static scenario wrapped(scenario script, int first, int stride)
{
    for (int g = first; g < script.group_count; g += stride) {
        script.groups[g].looks_ahead = script.groups[g].averages = script.groups[g].is_sharp = true;
    }
    return script;
}

static void fp64(void **state)
{
    (void)state;
    if (weights_are_refused(INSTEP_FP64)) {
        return;
    }
    for (tuning options = 0; options < TUNING_COUNT; options++) {
        const scenario script = scenario_of_every_rule(test_ranks, options, INSTEP_FP64);
        if (options == 0) {
            check_same_bits(&script, 1);
        } else {
            trial_against_reference(test_world, script);
        }
    }
}

// Turn 0 is in test_every_rule.
static void narrow(void **state)
{
    const scenario script = scenario_of_every_rule_narrowed(test_ranks, number_of(state));
    check_same_bits(&script, 1);
}

static void wrapped_fp64(void **state)
{
    const scenario plain = scenario_of_every_rule(test_ranks, 0, widest_weights());
    trial_against_reference(test_world, wrapped(plain, number_of(state), 2));
}

static void wrapped_narrow(void **state)
{
    const scenario plain = scenario_of_every_rule_narrowed(test_ranks, 1);
    const scenario script = wrapped(plain, number_of(state), 2);
    check_same_bits(&script, 1);
}

// Each format, each wrapper and each kind of pass in few kernels, for scripts/sanitize-cuda.
static void sampler(void **state)
{
    (void)state;
    scenario script = scenario_of_every_rule_narrowed(test_ranks, 0);
    script.group_count = script.tensor_count = NARROW_TURNS + 1;
    for (int g = 0; g < script.group_count; g++) {
        script.groups[g].rule = g < NARROW_TURNS - 1 ? "adamw" : "lamb";
    }
    script.groups[1].rule = "adamw_schedulefree";
    script.tensors[NARROW_TURNS].held =
        (precision){widest_weights(), .gradient_dtype = widest_weights()};
    script = wrapped(script, 0, 2);
    check_same_bits(&script, 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest formats[] = {
        cmocka_unit_test(fp64),  PART(wrapped_fp64, 0),   PART(wrapped_fp64, 1),
        PART(wrapped_narrow, 0), PART(wrapped_narrow, 1),
    };
    const struct CMUnitTest on_one_rank[] = {
        PART(narrow, 1), PART(narrow, 2), PART(narrow, 3),
        PART(narrow, 4), PART(narrow, 5), cmocka_unit_test(sampler),
    };
    harness_start_with_pattern(argc, argv);
    int failures = cmocka_run_group_tests(formats, NULL, NULL);
    if (test_ranks == 1) {
        failures += cmocka_run_group_tests(on_one_rank, NULL, NULL);
    }
    return harness_finish(failures);
}
