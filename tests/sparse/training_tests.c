// The tables of training.h, against the model and against one CPU rank.
#include "sparse/suites.h"
#include "sparse/training.h"

#include <math.h>

// eps is large enough that no rounding of a sum near 0 is blown up.
static training_plan plan_for(void **state, int64_t micro_batches, instep_reduction reduction)
{
    training_plan plan = {options_of(state), {0.05, 0.8, 0.9, 0.01, false}, INFINITY, INFINITY, 0};
    plan.options.micro_batches = micro_batches;
    plan.options.reduction = reduction;
    return plan;
}

// Relative to 1, or to the value if that is larger.
static void assert_close(const table_kind *kind, const double *got, const double *expected,
                         double tolerance)
{
    for (int64_t i = 0; i < kind->rows * kind->width; i++) {
        check_near(got[i], expected[i], tolerance * fmax(fabs(expected[i]), 1), kind->name,
                   __FILE__, __LINE__);
    }
}

// `wide` is the tolerance for fp64.
static void assert_table_follows(const table_kind *kind, const table_result *got,
                                 const table_result *expected, double wide)
{
    const double full = kind->dtype == INSTEP_FP64 ? wide : 1e-5;
    const double state = kind->state_format == INSTEP_STATE_BF16 ? 0x1p-7 * TRAINING_STEPS : full;
    const double master = kind->master == INSTEP_MASTER_NONE     ? 0x1p-9 * TRAINING_STEPS
                          : kind->master == INSTEP_MASTER_24_BIT ? 0x1p-15 * TRAINING_STEPS
                                                                 : full;
    assert_int_equal(got->steps, expected->steps);
    assert_close(kind, got->master, expected->master, master);
    assert_close(kind, got->mean, expected->mean, state);
    assert_close(kind, got->mean_square, expected->mean_square, state);
    for (int64_t i = 0; i < kind->rows * kind->width; i++) {
        check_near(got->visible[i], got->master[i], spacing_at(kind->dtype, got->master[i]) / 2,
                   kind->name, __FILE__, __LINE__);
    }
}

static void assert_follows_model(const training_plan *plan, int64_t parts, double wide)
{
    training_result got = train_library(test_world, plan);
    training_result expected = train_model(plan, parts);
    for (int step = 0; step < TRAINING_STEPS; step++) {
        assert_near(got.norms[step], expected.norms[step], 1e-6 * expected.norms[step]);
    }
    for (int t = 0; t < TRAINING_TABLES; t++) {
        assert_table_follows(&training_tables[t], &got.tables[t], &expected.tables[t], wide);
    }
    training_result_free(&got);
    training_result_free(&expected);
}

static void every_format_follows_the_model(void **state)
{
    const training_plan plan = plan_for(state, 1, INSTEP_MEAN);
    assert_follows_model(&plan, test_ranks, 1e-13);
}

static void accumulated_and_clipped_gradients_follow_the_model(void **state)
{
    training_plan plan = plan_for(state, 3, INSTEP_MEAN);
    plan.rule.maximize = true;
    plan.max_grad_norm = 10;
    plan.max_grad_value = 0.05;
    // The clipping factor has the fp32 tables' rounding in it.
    assert_follows_model(&plan, 3 * (int64_t)test_ranks, 1e-6);
}

// Which takes each step's list in one piece.
static void assert_bits_of_one_cpu_rank(training_plan plan)
{
    plan.max_grad_norm = 100;
    plan.options.bucket_bytes = 1;
    training_result got = train_library(test_world, &plan);

    instep_world *alone = NULL;
    const instep_world_options options = {
        .size = sizeof options, .backend = INSTEP_BACKEND_CPU, .single_gpu = INSTEP_ON};
    assert_ok(instep_world_create(&options, &alone));
    plan.options = (instep_optimizer_options){
        .size = sizeof plan.options, .reduction = INSTEP_SUM, .micro_batches = 1};
    plan.dealt_parts = 0;
    training_result expected = train_library(alone, &plan);
    instep_world_destroy(alone);

    assert_memory_equal(got.norms, expected.norms, sizeof got.norms);
    for (int t = 0; t < TRAINING_TABLES; t++) {
        const table_kind *kind = &training_tables[t];
        assert_close(kind, got.tables[t].visible, expected.tables[t].visible, 0);
        assert_close(kind, got.tables[t].master, expected.tables[t].master, 0);
        assert_close(kind, got.tables[t].mean, expected.tables[t].mean, 0);
        assert_close(kind, got.tables[t].mean_square, expected.tables[t].mean_square, 0);
    }
    training_result_free(&got);
    training_result_free(&expected);
}

static void the_bits_are_those_of_one_cpu_rank(void **state)
{
    assert_bits_of_one_cpu_rank(plan_for(state, 2, INSTEP_SUM));
}

// Five micro-batches leave some ranks a padding turn, and two leave some nothing else.
static void reproducible_sums_go_by_the_micro_batches_indexes(void **state)
{
    training_plan plan = plan_for(state, 5, INSTEP_SUM);
    plan.options.reproducible = true;
    plan.dealt_parts = 5;
    assert_bits_of_one_cpu_rank(plan);
    plan.options.shard_ranks = test_ranks % 2 == 0 ? 2 : 1;
    plan.dealt_parts = plan.options.stage == INSTEP_STAGE_3 ? 2 : 5;
    assert_bits_of_one_cpu_rank(plan);
}

static void groups_of_ranks_have_the_same_bits(void **state)
{
    training_plan plan = plan_for(state, 2, INSTEP_SUM);
    plan.options.shard_ranks = test_ranks % 2 == 0 ? 2 : 1;
    assert_bits_of_one_cpu_rank(plan);
}

int run_training_tests(void)
{
    const struct CMUnitTest tests[] = {
        BELOW_STAGE_3(every_format_follows_the_model),
        BELOW_STAGE_3(accumulated_and_clipped_gradients_follow_the_model),
        BELOW_STAGE_3(the_bits_are_those_of_one_cpu_rank),
        AT_STAGE(reproducible_sums_go_by_the_micro_batches_indexes, 1),
        AT_STAGE(reproducible_sums_go_by_the_micro_batches_indexes, 3),
        AT_STAGE(groups_of_ranks_have_the_same_bits, 2),
        AT_STAGE(groups_of_ranks_have_the_same_bits, 3),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
