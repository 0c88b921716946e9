// train_mlp: a 784-512-256-10 perceptron learns Fashion-MNIST, on any number of ranks.
#include "common/batches.h"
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
#include <time.h>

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

static double sum_over_ranks(double value)
{
    check(instep_all_reduce_host(job.world, INSTEP_SUM, 1, &value));
    return value;
}

// Adds this rank's losses to `*loss`. Reading them waits for the device, so it may be null.
static void take_step(trainer *run, int64_t step, double *loss)
{
    for (int64_t turn = 0; turn < micro_batches_per_step(&run->options); turn++) {
        if (turn > 0) {
            check(instep_optimizer_accumulate(run->optimizer));
        }
        forward(run, &run->data.train, &run->order, micro_batch_places(&run->options, step, turn));
        mlp_backward(&run->model, run->labels);
        if (loss) {
            *loss += mlp_loss(&run->model);
        }
    }
    optimizer_step(run->optimizer, &run->options, step);
    mlp_refresh(&run->model);
}

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// Returns the mean loss of the last batch; NaN if there was none.
static double train(trainer *run)
{
    const double start = seconds_now();
    double mean_loss = NAN;
    for (int64_t done = 1; done <= run->options.steps; done++) {
        const bool reports = done == 1 || done % REPORT_EVERY == 0 || done == run->options.steps;
        double loss = 0;
        take_step(run, done - 1, reports ? &loss : NULL);
        if (reports) {
            mean_loss = sum_over_ranks(loss) / (double)run->options.batch;
            job_say("step %5" PRId64 " of %" PRId64 "  loss %.4f  %5.1f s", done,
                    run->options.steps, mean_loss, seconds_now() - start);
            check(instep_optimizer_report_metric(run->optimizer, mean_loss)); // For plateau().
        }
    }
    return mean_loss;
}

static double measure_accuracy(trainer *run)
{
    const image_set *test = &run->data.test;
    int64_t right = 0;
    for (span left = share_of(test->count, job.rank, job.ranks); left.count > 0;) {
        const int64_t rows = left.count < run->capacity ? left.count : run->capacity;
        forward(run, test, NULL, (span){left.first, rows});
        right += mlp_count_right(&run->model, run->labels);
        left = (span){left.first + rows, left.count - rows};
    }
    return sum_over_ranks((double)right) / (double)test->count;
}

static double measure_average_accuracy(trainer *run)
{
    check(instep_optimizer_swap_in_average(run->optimizer));
    mlp_refresh(&run->model);
    const double accuracy = measure_accuracy(run);
    check(instep_optimizer_swap_out_average(run->optimizer));
    mlp_refresh(&run->model);
    return accuracy;
}

int main(int argc, char **argv)
{
    trainer run = {.options = options_parse(argc, argv, purpose, &defaults)};
    job_start();
    report_placement();
    set_up(&run);
    job_say("%" PRId64 " images in batches of %" PRId64 "; %s at stage %d, on %s weights",
            run.data.train.count, run.options.batch, run.options.optimizer,
            stage_number(run.options.stage), instep_dtype_name(run.options.dtype));

    const double loss = train(&run);
    const double accuracy = optimizer_keeps_average(&run.options) ? measure_average_accuracy(&run)
                                                                  : measure_accuracy(&run);
    job_say("test accuracy: %.2f%% of %" PRId64 " images", 100 * accuracy, run.data.test.count);
    report_optimizer(run.optimizer);
    if (run.options.json) {
        const training_result result = {
            .step = run.options.steps,
            .loss = loss,
            .score_name = "test_accuracy",
            .score = accuracy,
            .parameters = PARAMETERS,
        };
        report_json(run.optimizer, &result);
    }
    clear_up(&run);
    job_finish();
    return EXIT_SUCCESS;
}
