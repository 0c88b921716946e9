// Muon through the public API.
#include "muon/reference.h"
#include "muon/trial.h"
#include "ops/blas_probe.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static instep_parameter zero_matrix(const char *name, int64_t rows, int64_t columns)
{
    instep_parameter made = zeros(name, rows, INSTEP_FP32);
    made.dims = 2;
    made.shape[1] = columns;
    return made;
}

static void add_all(trial *running, const matrix *matrices, int count)
{
    for (int i = 0; i < count; i++) {
        trial_add(running, matrices[i]);
    }
}

#define ADD(running, ...)                                                                          \
    add_all(running, (const matrix[]){__VA_ARGS__}, COUNT_OF(((const matrix[]){__VA_ARGS__})))

#define SHAPE(height, width) .rows = (height), .columns = (width)

static void set(const trial *running, int32_t group, const char *name, double value)
{
    assert_ok(instep_optimizer_set(running->optimizer, group, name, value));
}

// ---- Results

enum { CASE_ELEMENTS = 12 };

static const struct {
    int64_t rows, columns;
    setting options[6];
    double weights[CASE_ELEMENTS];
    double bf16_error;
} pytorch_cases[] = {
#include "muon/pytorch_cases.inc"
};

static void results_are_pytorchs_without_its_rounding(void **state)
{
    for (int c = 0; c < COUNT_OF(pytorch_cases); c++) {
        instep_optimizer *optimizer =
            optimizer_with(options_of(state), "muon", pytorch_cases[c].options);
        instep_parameter weights =
            zero_matrix("w", pytorch_cases[c].rows, pytorch_cases[c].columns);
        weights.initial = ones("w", CASE_ELEMENTS, INSTEP_FP32).initial;
        add_and_commit(optimizer, weights);
        for (int step = 0; step < 3; step++) {
            float gradient[CASE_ELEMENTS];
            for (int i = 0; i < CASE_ELEMENTS; i++) {
                gradient[i] = (float)sin(1 + 2 * step + i * i);
            }
            report(optimizer, 0, gradient);
            assert_ok(instep_optimizer_step(optimizer));
        }
        double *got = read_doubles(test_device, INSTEP_FP32, weights_of(optimizer, 0).memory);
        assert_near(distance(got, pytorch_cases[c].weights, CASE_ELEMENTS), 0,
                    is_on_cuda() ? pytorch_cases[c].bf16_error : 2e-6);
        free(got);
        instep_optimizer_destroy(optimizer);
    }
}

static void every_shape_gets_the_one_rank_result(void **state)
{
    trial running = trial_start(state, NULL);
    ADD(&running, {SHAPE(64, 136)}, {SHAPE(1, 1)}, {SHAPE(136, 64)}, {SHAPE(0, 5)}, {SHAPE(72, 72)},
        {SHAPE(64, 136)}, {SHAPE(1, 2500)}, {SHAPE(2500, 1)}, {SHAPE(7, 5)}, {SHAPE(65, 131)},
        {SHAPE(7, 5)}, {SHAPE(5, 0)}, {SHAPE(131, 64)}, {SHAPE(8, 8)}, {SHAPE(64, 136)},
        {SHAPE(7, 5)}, {SHAPE(7, 5)});
    trial_commit_and_step(&running, 2);
    trial_end(&running);
}

static void one_small_matrix_leaves_ranks_with_nothing(void **state)
{
    trial running = trial_start(state, NULL);
    ADD(&running, {SHAPE(3, 4)});
    trial_commit_and_step(&running, 2);
    trial_end(&running);
}

// Thirteen turns would carry any overshoot to infinity. They also make rounding errors as large as
// the rest, in any precision.
static void hard_spectra_stay_finite_and_accurate(void **state)
{
    trial running = trial_start(state, SETTINGS({"momentum", 0}));
    for (spectrum kind = RANK_ONE; kind <= ZERO; kind++) {
        ADD(&running, {SHAPE(64, 104), .gradient = kind}, {SHAPE(105, 65), .gradient = kind},
            {SHAPE(40, 40), .gradient = kind});
    }
    trial_commit_and_step(&running, 1);
    set(&running, 0, "ns_steps", 13);
    running.checks_only_size = true;
    trial_step(&running);
    trial_end(&running);
}

static void gradients_may_be_huge_or_far_below_eps(void **state)
{
    trial running = trial_start(state, SETTINGS({"momentum", 0}));
    ADD(&running, {SHAPE(24, 100)}, {SHAPE(3, 3), .gradient = ZERO});
    running.gradient_size = 1e15;
    trial_commit_and_step(&running, 1);
    running.gradient_size = 1e-10;
    trial_step(&running);
    set(&running, 0, "eps", 0);
    trial_step(&running);
    trial_end(&running);
}

static void groups_keep_their_own_options_as_these_change(void **state)
{
    trial running = trial_start(state, SETTINGS({"nesterov", 0}, {"match_rms_adamw", 1}));
    assert_ok(instep_optimizer_add_group(running.optimizer, "muon", NULL));
    for (const setting *each = SETTINGS({"lr", 0.3}, {"momentum", 0.5}, {"weight_decay", 0});
         each->name; each++) {
        set(&running, 1, each->name, each->value);
    }
    for (int i = 0; i < 2; i++) {
        ADD(&running, {SHAPE(104, 64), .group = i}, {SHAPE(9, 9), .group = i},
            {SHAPE(9, 9), .group = i});
    }
    trial_commit_and_step(&running, 1);
    set(&running, 1, "ns_c", 2);
    trial_step(&running);
    for (int turns = 0; turns <= 7; turns++) {
        set(&running, 0, "ns_steps", turns);
        trial_step(&running);
    }
    trial_end(&running);
}

static void every_type_of_weight_and_clipping(void **state)
{
    trial running = trial_start(state, SETTINGS({"max_grad_norm", 1}));
    ADD(&running, {SHAPE(33, 70), .dtype = INSTEP_FP64}, {SHAPE(33, 70), .dtype = INSTEP_BF16},
        {SHAPE(33, 70)});
    trial_commit_and_step(&running, 2);
    assert_true(running.clip_factor < 0.1);
    trial_end(&running);
}

// On Hopper these have tiles of every width, ragged edges, and more tiles than multiprocessors.
static void large_matrices_and_batches(void **state)
{
    trial running = trial_start(state, NULL);
    for (int i = 0; i < 150; i++) {
        ADD(&running, {SHAPE(8, 16)});
    }
    if (is_on_cuda()) {
        ADD(&running, {SHAPE(456, 712)}, {SHAPE(712, 456), .gradient = POWER_LAW},
            {SHAPE(392, 392)}, {SHAPE(392, 392), .gradient = HALVING});
    }
    trial_commit_and_step(&running, 1);
    trial_end(&running);
}

// Three copies, side by side or stacked, of the matrix with these eigenvalues whose eigenvectors
// are the Walsh functions. Its singular values are the eigenvalues' sizes.
static double *walsh_matrix(const double *eigenvalues, int side, bool is_tall)
{
    double *first_row = host_array(side, sizeof(double));
    for (int i = 0; i < side * side; i++) {
        const int sign = __builtin_parity(i / side & i % side) ? -1 : 1;
        first_row[i / side] += sign * eigenvalues[i % side] / (side * sqrt(3));
    }
    const int columns = is_tall ? side : 3 * side;
    double *values = host_array((int64_t)3 * side * side, sizeof(double));
    for (int i = 0; i < 3 * side * side; i++) {
        values[i] = first_row[(i / columns ^ i % columns) % side];
    }
    free(first_row);
    return values;
}

static void check_walsh_matrix(void **state, int side, bool is_tall)
{
    // The first direction owes nothing to the stored momentum, whatever its format.
    instep_optimizer_options options = options_of(state);
    options.state_format = is_tall ? INSTEP_STATE_8_BIT : INSTEP_STATE_FULL;
    instep_optimizer *optimizer =
        optimizer_with(options, "muon", SETTINGS({"lr", is_tall ? 1 / sqrt(3) : 1}));
    add_and_commit(optimizer, is_tall ? zero_matrix("tall", (int64_t)3 * side, side)
                                      : zero_matrix("wide", side, (int64_t)3 * side));
    double *values = host_array(side, sizeof(double));
    uint64_t seed = 1;
    for (int i = 0; i < side; i++) {
        values[i] = random_float(&seed);
    }
    double *gradient = walsh_matrix(values, side, is_tall);
    instep_tensor view;
    assert_ok(instep_optimizer_view_gradient(optimizer, 0, &view));
    write_doubles(test_device, gradient, view.dtype, view.memory);
    assert_ok(instep_optimizer_gradient_ready(optimizer, 0, NULL));
    assert_ok(instep_optimizer_step(optimizer));

    const double norm = distance(values, NULL, side);
    for (int i = 0; i < side; i++) {
        values[i] /= -norm;
        for (int turn = 0; turn < 5; turn++) {
            values[i] *= 3.4445 - 4.775 * pow(values[i], 2) + 2.0315 * pow(values[i], 4);
        }
    }
    double *expected = walsh_matrix(values, side, is_tall);
    double *got = read_doubles(test_device, INSTEP_FP32, weights_of(optimizer, 0).memory);
    assert_near(distance(got, expected, element_count(view)) / distance(values, NULL, side), 0,
                is_on_cuda() ? 0.01 : 1e-4);
    free(values);
    free(gradient);
    free(expected);
    free(got);
    instep_optimizer_destroy(optimizer);
}

// On CUDA they are large enough for cuBLAS's kernels to be timed, and too large for the reference.
static void known_singular_values_go_through_the_polynomial(void **state)
{
    check_walsh_matrix(state, is_on_cuda() ? 2048 : 64, false);
    check_walsh_matrix(state, is_on_cuda() ? 2048 : 64, true);
}

// ---- Steps that leave things out

static void a_matrix_without_a_gradient_is_left_alone(void **state)
{
    trial running = trial_start(state, NULL);
    ADD(&running, {SHAPE(40, 56), .gradient = NO_GRADIENT}, {SHAPE(40, 56)});
    trial_commit_and_step(&running, 1);
    running.matrices[0].gradient = RANDOM;
    running.matrices[1].gradient = NO_GRADIENT;
    trial_step(&running);
    running.matrices[1].gradient = RANDOM;
    trial_step(&running);
    trial_end(&running);
}

static void a_skipped_step_leaves_no_trace(void **state)
{
    trial running = trial_start(state, NULL);
    ADD(&running, {SHAPE(40, 56)});
    trial_commit_and_step(&running, 1);
    // These coefficients take the unused direction, and all of the workspace, to NaN.
    set(&running, 0, "ns_a", 1e30);
    float *before = state_of(running.optimizer, 0, "master");
    step_with(running.optimizer, test_rank == 0 ? NAN : 1);
    float *after = state_of(running.optimizer, 0, "master");
    assert_memory_equal(before, after, sizeof(float[40][56]));
    assert_int_equal(statistics_of(running.optimizer).skipped_steps, 1);
    set(&running, 0, "ns_a", 3.4445);
    trial_step(&running);
    free(before);
    free(after);
    trial_end(&running);
}

// ---- Set-up

static void it_works_beside_adamw_and_after_another_commit(void **state)
{
    trial running = trial_start(state, NULL);
    assert_ok(instep_optimizer_add_group(running.optimizer, "adamw", NULL));
    set(&running, 1, "lr", 0.1);
    instep_parameter bias = ones("bias", 1500, INSTEP_FP32);
    bias.group = 1;
    add_and_commit(running.optimizer, bias);
    step_with(running.optimizer, 1);
    assert_weights(running.optimizer, 0, 0.899);

    ADD(&running, {SHAPE(50, 60)});
    trial_commit_and_step(&running, 1);
    ADD(&running, {SHAPE(50, 60)}, {SHAPE(80, 30)});
    assert_ok(instep_optimizer_commit(running.optimizer));
    report_uniform(running.optimizer, 0, 1);
    trial_step(&running);
    assert_weights(running.optimizer, 0, 0.899 * 0.999 - 0.1);
    trial_end(&running);
}

static void steps_take_no_memory_and_ranks_share_the_scratch(void **state)
{
    trial running = trial_start(state, NULL);
    enum { SIDE = 64, EACH = 4 };
    for (int i = 0; i < EACH * test_ranks; i++) {
        ADD(&running, {SHAPE(SIDE, SIDE)});
    }
    assert_ok(instep_optimizer_commit(running.optimizer));
    const instep_device_statistics before = test_device_statistics();
    trial_step(&running);
    const instep_device_statistics after = test_device_statistics();
    assert_int_equal(after.allocations, before.allocations);
    assert_int_equal(after.kernels_built, before.kernels_built);

    // Its own matrices, as much again of others' at most, and five times a batch to work in.
    const int64_t one = (int64_t)SIDE * SIDE * (is_on_cuda() ? 2 : 4);
    const int64_t least = (EACH + 5 * (is_on_cuda() ? EACH : 1)) * one;
    assert_in_range(footprint_of(running.optimizer).scratch, least, least + (EACH + 2) * one);
    trial_end(&running);
}

static void what_is_no_matrix_is_refused_by_name(void **state)
{
    instep_optimizer *optimizer = optimizer_with(options_of(state), "muon", NULL);
    instep_parameter bias = zeros("bias", 7, INSTEP_FP32);
    assert_fails(instep_optimizer_add_parameter(optimizer, &bias, NULL), INSTEP_ERROR_UNSUPPORTED,
                 "\"bias\"", "[7]", "muon", "matrices");
    instep_parameter filters = zero_matrix("filters", 4, 3);
    filters.shape[filters.dims++] = 2;
    assert_fails(instep_optimizer_add_parameter(optimizer, &filters, NULL),
                 INSTEP_ERROR_UNSUPPORTED, "\"filters\"", "[4, 3, 2]");
    const instep_parameter endless = zero_matrix("endless", (int64_t)1 << 31, 1);
    assert_fails(instep_optimizer_add_parameter(optimizer, &endless, NULL),
                 INSTEP_ERROR_UNSUPPORTED, "\"endless\"", "2147483647");
    bias.frozen = true;
    assert_int_equal(add_and_commit(optimizer, bias), 0);
    assert_refused(instep_optimizer_set(optimizer, 0, "ns_steps", 100), "ns_steps");
    assert_refused(instep_optimizer_set(optimizer, 0, "ns_steps", 2.5), "ns_steps");
    assert_ok(instep_optimizer_step(optimizer));
    instep_optimizer_destroy(optimizer);
}

int main(int argc, char **argv)
{
    harness_start_with_pattern(argc, argv);
    skip_without_blas();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_are_pytorchs_without_its_rounding),
        AT_EVERY_STAGE(every_shape_gets_the_one_rank_result),
        AT_EVERY_STAGE(one_small_matrix_leaves_ranks_with_nothing),
        cmocka_unit_test(hard_spectra_stay_finite_and_accurate),
        cmocka_unit_test(gradients_may_be_huge_or_far_below_eps),
        cmocka_unit_test(groups_keep_their_own_options_as_these_change),
        cmocka_unit_test(every_type_of_weight_and_clipping),
        cmocka_unit_test(large_matrices_and_batches),
        cmocka_unit_test(known_singular_values_go_through_the_polynomial),
        AT_EVERY_STAGE(a_matrix_without_a_gradient_is_left_alone),
        AT_EVERY_STAGE(a_skipped_step_leaves_no_trace),
        AT_EVERY_STAGE(it_works_beside_adamw_and_after_another_commit),
        cmocka_unit_test(steps_take_no_memory_and_ranks_share_the_scratch),
        cmocka_unit_test(what_is_no_matrix_is_refused_by_name),
    };
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}
