// --compare-overlap: how much of the exchanges overlap hides, of what it could.
#include "bench.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { OFF, ON, FULL, UPDATE, PASSES, TRIALS };

// ---- What could be hidden
//
// A perfect schedule of the same loop. It has a device and a link that never slow each other, pays
// nothing to start or await an exchange, and has room for any number of gradients. Each unit is
// exchanged as soon as it can be. Every time is in proportion to a unit's size.

typedef struct schedule {
    const subject *loop;
    bool gathers_run_on; // Beside the forward pass, which below stage 3 takes full overlap.
    // Seconds for the whole model, once.
    double forward;
    double backward;
    double update;
    double reduction;
    double gather;
    // Until when each is busy.
    double device;
    double link;
} schedule;

// Returns when it is done.
static double exchange(schedule *ideal, double seconds, int32_t u)
{
    ideal->link = fmax(ideal->link, ideal->device) + seconds * ideal->loop->units[u].share;
    return ideal->link;
}

static void compute(schedule *ideal, double seconds, int32_t u, double not_before)
{
    ideal->device = fmax(ideal->device, not_before) + seconds * ideal->loop->units[u].share;
}

static bool is_pooled(const subject *loop)
{
    return loop->work.options.stage == INSTEP_STAGE_3;
}

// At stage 3 the pool has room for one unit beside that in use.
static void schedule_pass(schedule *ideal, bool is_backward, bool reduces)
{
    const int32_t count = ideal->loop->unit_count;
    const int32_t direction = is_backward ? -1 : 1;
    const double gather = is_pooled(ideal->loop) ? ideal->gather : 0;
    int32_t u = is_backward ? count - 1 : 0;
    double arrival = gather > 0 ? exchange(ideal, gather, u) : 0;
    for (int32_t left = count; left > 0; left--, u += direction) {
        ideal->device = fmax(ideal->device, arrival);
        if (gather > 0 && left > 1) {
            arrival = exchange(ideal, gather, u + direction);
        }
        compute(ideal, is_backward ? ideal->backward : ideal->forward, u, 0);
        if (reduces) {
            exchange(ideal, ideal->reduction, u);
        }
    }
}

// The update waits for the last reduction, as the norm and the check for infinities need it.
static void schedule_update_and_forward(schedule *ideal)
{
    const int32_t count = ideal->loop->unit_count;
    ideal->device = fmax(ideal->device, ideal->link);
    if (is_pooled(ideal->loop)) {
        ideal->device += ideal->update;
        schedule_pass(ideal, false, false);
        return;
    }
    double *arrivals = allocate(count, sizeof *arrivals);
    for (int32_t u = 0; u < count; u++) {
        compute(ideal, ideal->update, u, 0);
        arrivals[u] = exchange(ideal, ideal->gather, u);
    }
    for (int32_t u = 0; u < count; u++) {
        compute(ideal, ideal->forward, u, ideal->gathers_run_on ? arrivals[u] : ideal->link);
    }
    free(arrivals);
}

// The measured time of the exchanges is shared out among reductions and gathers by their bytes.
static double ideal_seconds(const trial *trials, instep_overlap overlap)
{
    const trial *in_line = &trials[OFF];
    const double passes = trials[PASSES].seconds;
    const double update = trials[UPDATE].seconds;
    const subject *loop = in_line->tested;
    const workload *work = &loop->work;
    const int64_t turns = work->options.micro_batches;
    const double shards = loop->layout.shard_ranks;
    const bool reduces_each_turn =
        (work->options.stage >= INSTEP_STAGE_2 && shards > 1) || work->options.reproducible;
    const double weight_bytes =
        (double)(model_parameters(&work->model) * instep_dtype_size(recipe_dtype(work->recipe)));
    const double exchanges = in_line->seconds - passes - update;
    const double gather = exchanges * weight_bytes * (shards - 1) / shards / in_line->bytes_sent;
    const double gathers = is_pooled(loop) ? 2 * (double)turns : 1;
    schedule ideal = {
        .loop = loop,
        .gathers_run_on = overlap == INSTEP_OVERLAP_FULL,
        .forward = FORWARD_SHARE * passes / (double)turns,
        .backward = BACKWARD_SHARE * passes / (double)turns,
        .update = update,
        .reduction = (exchanges - gathers * gather) / (reduces_each_turn ? (double)turns : 1),
        .gather = gather,
    };
    for (int64_t turn = 1; turn < turns; turn++) {
        schedule_pass(&ideal, true, reduces_each_turn);
        schedule_pass(&ideal, false, false);
    }
    schedule_pass(&ideal, true, true);
    schedule_update_and_forward(&ideal);
    return ideal.device;
}

// ---- What is hidden

static json_t *share_of(double part, double whole)
{
    return whole > 0 ? json_real(part / whole) : json_null();
}

static json_t *describe(const trial *trials)
{
    const double off = trials[OFF].seconds;
    const double exchanges = off - trials[PASSES].seconds - trials[UPDATE].seconds;
    // In the noise of a busy machine the exchanges may seem to take no time.
    const double ideal_on = exchanges > 0 ? ideal_seconds(trials, INSTEP_OVERLAP_ON) : off;
    const double ideal_full = exchanges > 0 ? ideal_seconds(trials, INSTEP_OVERLAP_FULL) : off;
    // clang-format off
    return json_pack("{si sI sf sf sf sf sf sf sf sf so so so}",
        "shard_ranks", trials[OFF].tested->layout.shard_ranks,
        "bytes_sent", (json_int_t)trials[OFF].bytes_sent,
        "passes_ms", 1e3 * trials[PASSES].seconds,
        "update_ms", 1e3 * trials[UPDATE].seconds,
        "exchanges_ms", 1e3 * exchanges,
        "off_ms", 1e3 * off,
        "on_ms", 1e3 * trials[ON].seconds,
        "full_ms", 1e3 * trials[FULL].seconds,
        "ideal_on_ms", 1e3 * ideal_on,
        "ideal_full_ms", 1e3 * ideal_full,
        "hidden_by_on", share_of(off - trials[ON].seconds, off - ideal_on),
        "hidden_by_full", share_of(off - trials[FULL].seconds, off - ideal_full),
        "hideable", share_of(off - ideal_full, exchanges));
    // clang-format on
}

static json_t *measure(const request *asked, const workload *work, const json_t *report)
{
    (void)report;
    static const instep_overlap overlaps[] = {
        [OFF] = INSTEP_OVERLAP_OFF, [ON] = INSTEP_OVERLAP_ON, [FULL] = INSTEP_OVERLAP_FULL};
    stand_in passes;
    subject subjects[UPDATE + 1];
    trial trials[TRIALS];
    for (int i = OFF; i <= FULL; i++) {
        workload variant = *work;
        variant.options.overlap = overlaps[i];
        subjects[i] = subject_create(&variant);
        trials[i] = (trial){&subjects[i], .passes = &passes};
    }
    subjects[UPDATE] = subject_create_shard(work, subjects[OFF].layout.shard_ranks);
    trials[UPDATE] = (trial){.tested = &subjects[UPDATE]};
    trials[PASSES] = (trial){&subjects[OFF], .passes = &passes, .passes_only = true};

    // By default the passes take as long as the rest of the step does without overlap.
    trial rest = {&subjects[OFF], .seconds = asked->pass_seconds};
    if (asked->pass_seconds == 0) {
        run_trials(work->world, &rest, 1, asked->steps < 3 ? asked->steps : 3);
    }
    passes = stand_in_create(work->world, rest.seconds);
    run_trials(work->world, trials, TRIALS, asked->steps);
    json_t *result = describe(trials);
    stand_in_destroy(&passes);
    for (int i = 0; i < COUNT_OF(subjects); i++) {
        subject_destroy(&subjects[i]);
    }
    return result;
}

static void print(const json_t *result)
{
    printf("%-9s %-18s %5.0f %8.1f %8.1f %9.1f %8.1f | %8.1f %8.1f %8s | %8.1f %8.1f %8s\n",
           text(result, "model"), text(result, "recipe"), number(result, "stage"),
           number(result, "passes_ms"), number(result, "update_ms"), number(result, "exchanges_ms"),
           number(result, "off_ms"), number(result, "on_ms"), number(result, "ideal_on_ms"),
           cell(result, "hidden_by_on", 100, 0).text, number(result, "full_ms"),
           number(result, "ideal_full_ms"), cell(result, "hidden_by_full", 100, 0).text);
}

static void run(const request *asked, json_t *report)
{
    if (instep_world_ranks(world) == 1) {
        die("one rank exchanges nothing; start --compare-overlap under mpirun or srun");
    }
    if (asked->options.overlap != INSTEP_OVERLAP_DEFAULT) {
        die("--compare-overlap runs every kind of overlap, so it takes no --overlap");
    }
    if (asked->prints) {
        printf("Times are ms a step. Hidden is the share of what a perfect schedule would save.\n");
        printf("%-9s %-18s %5s %8s %8s %9s %8s | %8s %8s %8s | %8s %8s %8s\n", "model", "recipe",
               "stage", "passes", "update", "exchanges", "off", "on", "ideal", "hidden %", "full",
               "ideal", "hidden %");
    }
    measure_each(asked, world, report);
}

const mode overlap_mode = {
    .flag = "compare-overlap",
    .steps = 10,
    .times_exchanges = true,
    .run = run,
    .measure = measure,
    .print = print,
};
