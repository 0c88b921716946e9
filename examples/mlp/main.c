// train_mlp: a 784-512-256-10 perceptron learns Fashion-MNIST, on any number of ranks.
#include "common/batches.h"
#include "common/checkpoints.h"
#include "common/job.h"
#include "common/optimizer.h"
#include "common/options.h"
#include "common/random.h"
#include "common/report.h"
#include "mlp/data.h"
#include "mlp/model.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    REPORT_EVERY = 100,
    TEST_ROWS = 250, // However small the micro-batches, the test goes this many images at a time.
};

// The seed's independent streams.
enum { WEIGHTS_STREAM, ORDER_STREAM };

static const char purpose[] =
    "Trains a multilayer perceptron on Fashion-MNIST, or on any ten classes of images in the same\n"
    "four IDX files, with the optimizer sharded over the ranks. Defaults are in brackets.";

static const training_options defaults = {
    .data = "/usr/share/datasets/fashion-mnist",
    .steps = 1500,
    .batch = 240,
    .seed = 1,
    .optimizer = "adamw",
    .learning_rate = NAN,
    .stage = INSTEP_STAGE_1,
    .dtype = INSTEP_FP32,
};

typedef struct trainer {
    training_options options;
    data_set data;
    sample_order order;
    instep_optimizer *optimizer;
    mlp model;
    checkpoints saves;

    // One pass's samples, on their way to the device.
    int64_t capacity;
    float *pixels;
    int64_t *labels;
} trainer;

static void set_up(trainer *run)
{
    const training_options *options = &run->options;
    run->optimizer = optimizer_create(options);
    run->data = data_load(options->data);
    run->order = order_create(run->data.train.count, random_at(options->seed, ORDER_STREAM));

    const int64_t largest = largest_micro_batch(options);
    run->capacity = largest > TEST_ROWS ? largest : TEST_ROWS;
    run->pixels = allocate(run->capacity * run->data.train.pixels, sizeof *run->pixels);
    run->labels = allocate(run->capacity, sizeof *run->labels);

    const mlp_settings settings = {
        .widths = {run->data.train.pixels, 512, 256, CLASSES},
        .capacity = run->capacity,
        .dtype = options->dtype,
        .other_group = optimizer_other_group(options),
        .seed = random_at(options->seed, WEIGHTS_STREAM),
    };
    run->model = mlp_create(run->optimizer, &settings);
    run->saves = (checkpoints){
        .optimizer = run->optimizer,
        .options = options,
        .data_checksum = data_checksum(&run->data.train),
    };
}

static void clear_up(trainer *run)
{
    instep_optimizer_destroy(run->optimizer);
    order_destroy(&run->order);
    data_free(&run->data);
    free(run->pixels);
    free(run->labels);
}

// Without an order, the places are the samples' own numbers.
static void forward(trainer *run, const image_set *set, sample_order *order, span places)
{
    for (int64_t row = 0; row < places.count; row++) {
        const int64_t place = places.first + row;
        const int64_t sample = order ? order_at(order, place) : place;
        run->labels[row] = data_get(set, sample, run->pixels + row * set->pixels);
    }
    mlp_forward(&run->model, places.count, run->pixels);
}

// Fills in the losses of this rank's micro-batches. Reading them waits for the device, so `losses`
// may be null.
static void take_step(trainer *run, int64_t step, double *losses)
{
    const int64_t count = micro_batch_count(&run->options);
    // A turn beyond the last micro-batch has no samples, but helps the others to gather the layers.
    for (int64_t turn = 0; turn < turns_for(count); turn++) {
        if (turn > 0) {
            check(instep_optimizer_accumulate(run->optimizer));
        }
        const int64_t index = dealt_in(turn);
        check(instep_optimizer_set_micro_batch(run->optimizer, index, count));
        forward(run, &run->data.train, &run->order, micro_batch_places(&run->options, step, index));
        mlp_backward(&run->model, run->labels);
        if (losses && index < count) {
            losses[index] = mlp_loss(&run->model);
        }
    }
    optimizer_step(run->optimizer, &run->options, step);
}

// Returns the batch's mean loss. The ranks only add zeros to each other's losses, which is exact,
// so the order of the sum does not depend on them.
static double take_step_with_loss(trainer *run, int64_t step)
{
    const int64_t count = micro_batch_count(&run->options);
    double *losses = allocate(count, sizeof *losses);
    take_step(run, step, losses);
    check(instep_all_reduce_host(job.world, INSTEP_SUM, count, losses));
    double sum = 0;
    for (int64_t index = 0; index < count; index++) {
        sum += losses[index];
    }
    free(losses);
    return sum / (double)run->options.batch;
}

// Takes the next step, and prints its loss.
static double take_reported_step(trainer *run, int64_t step, expense start)
{
    const double loss = take_step_with_loss(run, step);
    // For plateau(). What it hears must not depend on where runs start and end.
    if (step == 0 || is_due(step + 1, REPORT_EVERY)) {
        check(instep_optimizer_report_metric(run->optimizer, loss));
    }
    job_say("step %5" PRId64 " of %" PRId64 "  loss %.4f  %5.1f s", step + 1, run->options.steps,
            loss, expense_so_far(run->optimizer).seconds - start.seconds);
    if (run->options.reports_health) {
        report_health(run->optimizer);
    }
    return loss;
}

// From the newest checkpoint to the last step, or until the job is asked to stop.
static void train(trainer *run, training_result *result)
{
    const training_options *options = &run->options;
    progress now = checkpoints_resume(&run->saves);
    const int64_t first = now.step;
    if (options->reports_health) {
        check(instep_world_set_timing(job.world, 1));
    }
    const expense start = expense_so_far(run->optimizer);
    expense warm = start; // After the first step, which also loads libraries and builds kernels.
    for (bool stops = false; now.step < options->steps && !stops;) {
        const int64_t step = now.step++;
        if (step == first || is_due(now.step, REPORT_EVERY) || now.step == options->steps) {
            now.loss = take_reported_step(run, step, start);
        } else {
            take_step(run, step, NULL);
            now.loss = NAN;
        }
        warm = step == first ? expense_so_far(run->optimizer) : warm;
        if (is_due(now.step, options->check_every)) {
            check(instep_optimizer_check_replicas(run->optimizer));
        }
        stops = checkpoints_after_step(&run->saves, now);
    }
    result->per_step = expense_per_step(run->optimizer, warm, now.step - first - 1);
    checkpoints_finish(&run->saves, now);
    result->resumed_from = first;
    result->step = now.step;
    result->loss = now.loss;
}

// Every rank makes as many passes as the others, with or without images, as stage 3 requires.
static double measure_accuracy(trainer *run)
{
    const image_set *test = &run->data.test;
    double right = 0;
    for (int64_t turn = 0; turn < turns_for(piece_count(test->count, TEST_ROWS)); turn++) {
        forward(run, test, NULL, piece_places(test->count, TEST_ROWS, dealt_in(turn)));
        right += (double)mlp_count_right(&run->model, run->labels);
    }
    check(instep_all_reduce_host(job.world, INSTEP_SUM, 1, &right));
    return right / (double)test->count;
}

static double measure_average_accuracy(trainer *run)
{
    check(instep_optimizer_swap_in_average(run->optimizer));
    const double accuracy = measure_accuracy(run);
    check(instep_optimizer_swap_out_average(run->optimizer));
    return accuracy;
}

int main(int argc, char **argv)
{
    trainer run = {.options = options_parse(argc, argv, purpose, &defaults)};
    checkpoints_catch_signals(&run.options);
    job_start();
    report_placement();
    set_up(&run);
    job_say("%" PRId64 " images in batches of %" PRId64 "; %s at stage %d, on %s weights",
            run.data.train.count, run.options.batch, run.options.optimizer,
            stage_number(run.options.stage), instep_dtype_name(run.options.dtype));

    training_result result = {
        .score = NAN,
        .score_name = "test_accuracy",
        .dtype = run.options.dtype,
        .parameters = PARAMETERS,
        .sizes = run.model.sizes,
    };
    train(&run, &result);
    const bool is_finished = result.step == run.options.steps;
    if (is_finished) {
        result.score = optimizer_keeps_average(&run.options) ? measure_average_accuracy(&run)
                                                             : measure_accuracy(&run);
        job_say("test accuracy: %.2f%% of %" PRId64 " images", 100 * result.score,
                run.data.test.count);
    } else {
        job_say("stopped on request at step %" PRId64 "; the same command goes on", result.step);
    }
    report_optimizer(run.optimizer);
    if (run.options.json) {
        report_json(run.optimizer, &result);
    }
    clear_up(&run);
    job_finish();
    return is_finished ? EXIT_SUCCESS : INSTEP_EXIT_PREEMPTED;
}
