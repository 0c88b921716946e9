// In a step each rank sends (W - 1) / W of the gradient for each reduction, and as much of the
// weights for each gather. tests/hosts/ checks the count itself against the kernel's.
#include "collective/passes.h"

#include <stdio.h>

// Blocks of 1,024 that 2, 3, 4 and 7 ranks divide, so that little is padding; and so many that the
// step's tally of 16 KiB is below a hundredth.
enum { UNIT_ELEMENTS = 5 * 84 * 1024 - 100 };

static double expected_bytes(recipe plan, int turns)
{
    const int size = (int)instep_dtype_size(plan.dtype);
    int reduced = turns * size;
    if (plan.stage == INSTEP_STAGE_1 && !plan.reproducible && turns > 1) {
        reduced = sizeof(float); // Once, as the rank's own sum.
    }
    const int gathered = plan.stage == INSTEP_STAGE_3 ? 2 * turns * size : size;
    return (double)UNITS * UNIT_ELEMENTS * (reduced + gathered) * (test_ranks - 1) / test_ranks;
}

static void check_step(recipe plan, int turns)
{
    plan.unit_elements = UNIT_ELEMENTS;
    plan.micro_batches = (int64_t)turns * test_ranks;
    const trainer model = trainer_create(test_world, plan);
    assert_ok(instep_optimizer_commit(model.optimizer));
    const int64_t before = bytes_sent_in(test_world);
    trainer_step(&model);
    const double ratio = (double)(bytes_sent_in(test_world) - before) / expected_bytes(plan, turns);
    printf("stage %d, %s, %d turn(s)%s: %.4f of the formula\n", (int)plan.stage,
           instep_dtype_name(plan.dtype), turns, plan.reproducible ? ", reproducible" : "", ratio);
    assert_near(ratio, 1, 0.01);
    instep_optimizer_destroy(model.optimizer);
}

static void check_every_stage(bool reproducible)
{
    static const instep_dtype dtypes[] = {INSTEP_FP32, INSTEP_BF16};
    for (instep_stage stage = INSTEP_STAGE_1; stage <= INSTEP_STAGE_3; stage++) {
        for (int d = 0; d < COUNT_OF(dtypes); d++) {
            const recipe plan = {.stage = stage, .dtype = dtypes[d], .reproducible = reproducible};
            check_step(plan, 1);
            check_step(plan, 2);
        }
    }
}

static void a_step_sends_what_a_ring_would(void **state)
{
    (void)state;
    check_every_stage(false);
}

static void reproducible_mode_sends_what_stage_2_does(void **state)
{
    (void)state;
    check_every_stage(true);
}

int main(void)
{
    harness_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_sends_what_a_ring_would),
        cmocka_unit_test(reproducible_mode_sends_what_stage_2_does),
    };
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}
