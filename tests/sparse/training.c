#include "sparse/training.h"

#include "support/arena.h"

#include <math.h>
#include <stdlib.h>

// Shard edges cut most of these within a row. The repeats of "long sums" need three levels.
const table_kind training_tables[TRAINING_TABLES] = {
    {"plain", 300, 33, 200, .dtype = INSTEP_FP32, INSTEP_FP32},
    {"fp64", 90, 51, 100, .dtype = INSTEP_FP64, INSTEP_FP64},
    {"wide", 5, 2500, 9, .dtype = INSTEP_FP32, INSTEP_BF16, .is_callers = true},
    {"long sums", 700, 3, 4000, .dtype = INSTEP_FP32, INSTEP_FP32},
    {"one column", 5000, 1, 300, .dtype = INSTEP_FP32, INSTEP_FP16},
    {"bf16", 200, 17, 90, .dtype = INSTEP_BF16, INSTEP_BF16, .is_callers = true},
    {"fp16", 200, 19, 90, .dtype = INSTEP_FP16, INSTEP_FP16},
    {"24-bit", 60, 129, 50, .dtype = INSTEP_BF16, INSTEP_FP32, INSTEP_MASTER_24_BIT},
    {"no master", 99, 35, 70, .dtype = INSTEP_FP16, INSTEP_FP16, INSTEP_MASTER_NONE,
     INSTEP_STATE_BF16},
    {"wide fp64", 4, 1100, 6, .dtype = INSTEP_FP64, INSTEP_FP64, .is_callers = true},
    {"no columns", 7, 0, 5, .dtype = INSTEP_FP32, INSTEP_FP32},
};

// Exact in every type; and for the wide ones, with enough bits that the order of a sum shows.
static double draw_value(instep_dtype dtype, uint64_t *random)
{
    const double coarse = (double)(random_bits(random) % 255) / 128 - 1;
    if (dtype == INSTEP_FP64) {
        return coarse + random_float(random) / 300.0;
    }
    return dtype == INSTEP_FP32 ? random_float(random) : coarse;
}

static double *draw_values(instep_dtype dtype, int64_t count, uint64_t seed)
{
    double *values = host_array(count, sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        values[i] = draw_value(dtype, &seed);
    }
    return values;
}

static double *initial_weights(int table)
{
    const table_kind *kind = &training_tables[table];
    return draw_values(kind->dtype, kind->rows * kind->width, table);
}

// Each table goes without a gradient in one step of four, or with an empty one.
static bool is_absent(int table, int step)
{
    return (table + step) % 8 == 1;
}

// Half of the indexes are the same, as padding would be.
static row_list draw_gradient(int table, int step)
{
    const table_kind *kind = &training_tables[table];
    uint64_t random = 1000 + table * TRAINING_STEPS + step;
    const int64_t count = (table + step) % 8 == 5 ? 0 : kind->most_indexes - step;
    int64_t *indexes = host_array(count, sizeof *indexes);
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = random_bits(&random);
        indexes[i] = bits % 2 ? kind->rows / 3 : (int64_t)(bits / 2 % kind->rows);
    }
    return (row_list){count, indexes,
                      draw_values(kind->gradient_dtype, count * kind->width, random)};
}

static void free_gradient(row_list gradient)
{
    free((void *)gradient.indexes);
    free((void *)gradient.values);
}

// ---- The library

static void add_tables(instep_device *device, instep_optimizer *optimizer, instep_stage stage,
                       arena *guarded)
{
    void *initial[TRAINING_TABLES] = {0};
    for (int t = 0; t < TRAINING_TABLES; t++) {
        const table_kind *kind = &training_tables[t];
        instep_parameter table = table_of(kind->name, kind->rows, kind->width, kind->most_indexes);
        table.dtype = kind->dtype;
        table.gradient_dtype = kind->gradient_dtype;
        table.master = kind->master;
        table.state_format = kind->state_format;
        double *weights = initial_weights(t);
        if (kind->is_callers && stage != INSTEP_STAGE_3) {
            table.weights = arena_take(guarded, kind->dtype, kind->rows * kind->width, 1);
            write_doubles(device, weights, kind->dtype, table.weights);
        } else {
            table.initial = initial[t] =
                encode_doubles(kind->dtype, weights, kind->rows * kind->width);
        }
        free(weights);
        add(optimizer, table);
    }
    assert_ok(instep_optimizer_commit(optimizer));
    for (int t = 0; t < TRAINING_TABLES; t++) {
        free(initial[t]);
    }
}

// Later parts get more, and some get none; half of those say so.
static void report_part(instep_device *device, instep_optimizer *optimizer, int table, int step,
                        int64_t part, int64_t parts)
{
    const table_kind *kind = &training_tables[table];
    const row_list whole = draw_gradient(table, step);
    const int64_t first = whole.count * part * part / (parts * parts);
    const int64_t end = whole.count * (part + 1) * (part + 1) / (parts * parts);
    if (!is_absent(table, step) && (end > first || part == parts - 1)) {
        report_list(
            device, optimizer, table, (table + part) % 2 ? INSTEP_INT32 : INSTEP_INT64,
            kind->gradient_dtype,
            (row_list){end - first, whole.indexes + first, whole.values + first * kind->width});
    } else if (part % 2) {
        assert_ok(instep_optimizer_gradient_absent(optimizer, table));
    }
    free_gradient(whole);
}

static void take_step(instep_world *world, instep_optimizer *optimizer, const training_plan *plan,
                      int step)
{
    const int64_t rank = instep_world_rank(world);
    const int64_t ranks = instep_world_ranks(world);
    const int64_t dealt = plan->dealt_parts;
    const int64_t turns = dealt ? (dealt + ranks - 1) / ranks : plan->options.micro_batches;
    const int64_t parts = dealt ? dealt : ranks * turns;
    assert_ok(instep_optimizer_gather(optimizer, INSTEP_ALL)); // For the tables' shapes.
    for (int64_t turn = 0; turn < turns; turn++) {
        const int64_t part = dealt ? turn * ranks + rank : rank * turns + turn;
        assert_ok(dealt ? instep_optimizer_set_micro_batch(optimizer, part, dealt) : INSTEP_OK);
        // Each rank goes through the tables in an order of its own. A padding turn repeats the last
        // part, which must count for nothing.
        for (int t = 0; t < TRAINING_TABLES; t++) {
            report_part(instep_world_device(world), optimizer,
                        (int)(t + 4 * rank) % TRAINING_TABLES, step,
                        part < parts ? part : parts - 1, parts);
        }
        assert_ok(turn + 1 < turns ? instep_optimizer_accumulate(optimizer)
                                   : instep_optimizer_step(optimizer));
    }
}

static instep_optimizer *optimizer_for(instep_world *world, const training_plan *plan)
{
    const setting settings[] = {
        {"lr", plan->rule.lr},
        {"beta1", plan->rule.beta1},
        {"beta2", plan->rule.beta2},
        {"eps", plan->rule.eps},
        {"maximize", plan->rule.maximize},
        {"max_grad_norm", plan->max_grad_norm},
        {"max_grad_value", plan->max_grad_value},
    };
    instep_optimizer *optimizer = NULL;
    assert_ok(instep_optimizer_create(world, &plan->options, &optimizer));
    assert_ok(instep_optimizer_add_group(optimizer, "sparse_adam", NULL));
    for (int i = 0; i < COUNT_OF(settings); i++) {
        assert_ok(instep_optimizer_set(optimizer, INSTEP_ALL, settings[i].name, settings[i].value));
    }
    return optimizer;
}

training_result train_library(instep_world *world, const training_plan *plan)
{
    instep_device *device = instep_world_device(world);
    instep_optimizer *optimizer = optimizer_for(world, plan);
    arena guarded = arena_create(device, 1 << 17);
    add_tables(device, optimizer, plan->options.stage, &guarded);
    training_result result = {0};
    for (int step = 0; step < TRAINING_STEPS; step++) {
        take_step(world, optimizer, plan, step);
        result.norms[step] = statistics_of(optimizer).gradient_norm;
    }
    assert_ok(instep_optimizer_gather(optimizer, INSTEP_ALL));
    for (int t = 0; t < TRAINING_TABLES; t++) {
        result.tables[t] = (table_result){
            .visible =
                read_doubles(device, training_tables[t].dtype, weights_of(optimizer, t).memory),
            .steps = step_count_of(optimizer, t),
        };
        result.tables[t].master = doubles_of(optimizer, t, "master");
        result.tables[t].mean = doubles_of(optimizer, t, "exp_avg");
        result.tables[t].mean_square = doubles_of(optimizer, t, "exp_avg_sq");
    }
    assert_ok(instep_optimizer_check_indexes(optimizer));
    instep_optimizer_destroy(optimizer);
    arena_check_and_free(&guarded);
    return result;
}

// ---- The model

training_result train_model(const training_plan *plan, int64_t parts)
{
    model_table tables[TRAINING_TABLES];
    for (int t = 0; t < TRAINING_TABLES; t++) {
        double *weights = initial_weights(t);
        tables[t] = model_make(training_tables[t].rows, training_tables[t].width, weights);
        free(weights);
    }
    training_result result = {0};
    for (int step = 0; step < TRAINING_STEPS; step++) {
        double squares = 0;
        for (int t = 0; t < TRAINING_TABLES; t++) {
            const row_list gradient = draw_gradient(t, step);
            if (!is_absent(t, step)) {
                model_add(&tables[t], gradient);
            }
            squares += model_squares(&tables[t]);
            free_gradient(gradient);
        }
        result.norms[step] = sqrt(squares) / (double)parts;
        const double clip = fmin(plan->max_grad_norm / (result.norms[step] + 1e-6), 1);
        for (int t = 0; t < TRAINING_TABLES; t++) {
            model_step(&tables[t], plan->rule, clip / (double)parts, plan->max_grad_value);
        }
    }
    for (int t = 0; t < TRAINING_TABLES; t++) {
        model_table *table = &tables[t];
        result.tables[t] =
            (table_result){NULL, table->weights, table->mean, table->mean_square, table->steps};
        table->weights = table->mean = table->mean_square = NULL;
        model_free(table);
    }
    return result;
}

void training_result_free(training_result *result)
{
    for (int t = 0; t < TRAINING_TABLES; t++) {
        free(result->tables[t].visible);
        free(result->tables[t].master);
        free(result->tables[t].mean);
        free(result->tables[t].mean_square);
    }
}
