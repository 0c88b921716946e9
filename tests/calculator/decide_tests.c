// Verdicts and the loss scaler.
#include "calculator/twins.h"
#include "single/update/step_kernels.h"

#include "update/norm.h"

#include <stdlib.h>

typedef struct decision {
    u64 *tally;
    step_settings settings;
    loss_scaler scaler;
    verdict decided;
    decide_launch launch;
} decision;

static decision new_decision(u32 tensors)
{
    return (decision){.tally = host_array(TALLY_GRADIENTS + tensors, sizeof(u64)),
                      .launch.tensors = tensors};
}

static void decide_both(decision *next)
{
    assert_twins_agree(&(twin_launch){
        "decide",
        decide_request(),
        1,
        {{"the tally", next->tally,
          (TALLY_GRADIENTS + next->launch.tensors) * (int64_t)sizeof(u64)},
         {"the settings", &next->settings, sizeof next->settings},
         {"the scaler", &next->scaler, sizeof next->scaler},
         {"the verdict", &next->decided, sizeof next->decided}},
        &next->launch,
        sizeof next->launch,
    });
}

static void draw_settings(uint64_t *seed, decision *next)
{
    step_settings *set = &next->settings;
    set->max_grad_norm = random_below(seed, 3) ? random_size(seed, -20, 20) : INFINITY;
    set->skip_nonfinite = PICK(seed, 0, 1);
    set->max_skips = PICK(seed, 1, 2, INFINITY);
    set->divisor = random_size(seed, -3, 9);
    set->loss_scaling = PICK(seed, 0, 1, 1);
    set->min_scale = PICK(seed, 0x1p-126, 1, 0.3);
    set->growth_factor = PICK(seed, 2, 1.1, 1e9);
    set->backoff_factor = PICK(seed, 0.5, 0.9, 1e-9);
    set->growth_interval = PICK(seed, 1, 2, 3);
    set->takes_mean = (u32)PICK(seed, 0, 1);
    set->measures_norm = (u32)PICK(seed, 0, 1, 1, 1);
    set->fingerprints = random_bits(seed);
    next->scaler.scale = (float)PICK(seed, 1, 65536, 0.1, 0x1p47, 0x1p60, 1e-40);
}

static void add_squares(uint64_t *seed, decision *next, u32 tensor, double squares)
{
    deposit_into(next->tally + (i64)random_below(seed, TALLY_COPIES) * TALLY_BINS, squares);
    mark_unless_finite(next->tally, tensor, squares);
}

static void draw_tally(uint64_t *seed, decision *next)
{
    const int least = (int)PICK(seed, -170, -30, -30, 320);
    for (int blocks = (int)PICK(seed, 0, 1, 50, 5000); blocks > 0; blocks--) {
        add_squares(seed, next, 0, random_size(seed, least, least + 40));
    }
    for (int faults = (int)PICK(seed, 0, 0, 0, 1, 3); faults > 0; faults--) {
        const u32 tensor = (u32)random_below(seed, (int)next->launch.tensors);
        add_squares(seed, next, tensor, PICK(seed, INFINITY, NAN));
    }
    const u64 micro_batches = (u64)PICK(seed, 0, 1, 7);
    const int mismatch = random_below(seed, 20);
    next->tally[TALLY_MICRO_BATCHES] = micro_batches;
    next->tally[TALLY_ANNOUNCED] = mismatch % 2 ? 0 : micro_batches + (mismatch == 0 ? 2 : 1);
    next->tally[TALLY_FINGERPRINTS] = next->settings.fingerprints + ((u64)(mismatch == 1) << 40);
}

static void verdicts_and_loss_scales_have_the_cpus_bits(void **state)
{
    (void)state;
    uint64_t seed = 3;
    decision next = new_decision(150);
    next.decided.steps = UINT32_MAX - 20;
    int alarms[ALARM_MISMATCH + 1] = {0};
    for (int step = 0; step < 300; step++) {
        if (step % 5 == 0) {
            draw_settings(&seed, &next);
        }
        draw_tally(&seed, &next);
        next.launch.is_probe = random_below(&seed, 8) == 0;
        decide_both(&next);
        alarms[next.decided.alarm]++;
    }
    assert_true(alarms[ALARM_SKIPS] > 0 && alarms[ALARM_MISMATCH] > 0);
    assert_true(next.decided.steps > UINT32_MAX);
    free(next.tally);
}

// There are more of them than a software driver lets one thread loop over.
static void the_first_tensor_at_fault_is_found_among_many(void **state)
{
    (void)state;
    uint64_t seed = 4;
    decision next = new_decision(200000);
    draw_settings(&seed, &next);
    next.settings.skip_nonfinite = 1;
    next.tally[TALLY_FINGERPRINTS] = next.settings.fingerprints;
    add_squares(&seed, &next, 199999, NAN);
    add_squares(&seed, &next, 150001, INFINITY);
    decide_both(&next);
    assert_int_equal(next.decided.first_not_finite, 150001);
    free(next.tally);
}

int run_decide_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(verdicts_and_loss_scales_have_the_cpus_bits),
        cmocka_unit_test(the_first_tensor_at_fault_is_found_among_many),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
