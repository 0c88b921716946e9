// instep-bench: goes through what is asked for, and makes the report. The modes do the measuring.
#include "bench.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

instep_world *world;
instep_device *device;

void die(const char *format, ...)
{
    char message[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "instep-bench: %s\n", message);
    instep_world_abort(world, EXIT_FAILURE);
}

void check(instep_status status)
{
    if (status != INSTEP_OK) {
        die("%s", instep_error_message());
    }
}

void *allocate(int64_t count, size_t size)
{
    void *memory = calloc((size_t)count, size);
    if (!memory) {
        die("the host is out of memory");
    }
    return memory;
}

// ---- Results

bool has(const json_t *result, const char *key)
{
    return json_is_number(json_object_get(result, key));
}

double number(const json_t *result, const char *key)
{
    return json_number_value(json_object_get(result, key));
}

const char *text(const json_t *result, const char *key)
{
    return json_string_value(json_object_get(result, key));
}

table_cell cell(const json_t *result, const char *key, double scale, int decimals)
{
    table_cell made = {"-"};
    if (has(result, key)) {
        snprintf(made.text, sizeof made.text, "%.*f", decimals, scale * number(result, key));
    }
    return made;
}

static json_t *shapes_of(const model *chosen)
{
    json_t *shapes = json_array();
    for (int32_t i = 0; i < model_tensors(chosen); i++) {
        const shape tensor = model_shape(chosen, i);
        json_array_append_new(shapes,
                              json_pack(tensor.dims == 2 ? "[I, I]" : "[I]",
                                        (json_int_t)tensor.sizes[0], (json_int_t)tensor.sizes[1]));
    }
    return shapes;
}

static int stage_number(const workload *work)
{
    return work->options.stage == INSTEP_STAGE_0 ? 0 : (int)work->options.stage;
}

static void measure(const request *asked, const workload *work, json_t *report)
{
    // Many results share their shapes, and so refer to them by a key.
    char shapes[32];
    snprintf(shapes, sizeof shapes, "%s%s", work->model.name,
             work->model.hidden_only ? " hidden" : "");
    json_object_set_new(json_object_get(report, "shapes"), shapes, shapes_of(&work->model));

    // clang-format off
    json_t *result = json_pack("{ss ss ss ss si si}",
        "model", work->model.name,
        "shapes", shapes,
        "recipe", work->recipe->name,
        "memory", work->caller_memory ? "caller" : "library",
        "ranks", instep_world_ranks(work->world),
        "stage", stage_number(work));
    // clang-format on
    if (json_object_update_new(result, asked->mode->measure(asked, work, report)) != 0) {
        die("a figure for %s on %s is not finite", work->recipe->name, work->model.name);
    }
    json_array_append_new(json_object_get(report, "results"), result);
    if (asked->prints) {
        asked->mode->print(result);
        fflush(stdout);
    }
}

// ---- Workloads

// Collective. With room to spare.
static bool fits(const workload *work)
{
    instep_device_info info = {.size = sizeof info};
    instep_world_info place = {.size = sizeof place};
    check(instep_device_get_info(device, &info));
    check(instep_world_get_info(work->world, &place));
    const int wanted = work->options.shard_ranks;
    const int most = wanted == INSTEP_SHARD_BY_NODE ? place.local_ranks : place.ranks;
    const int shards = wanted > 0 && wanted < most ? wanted : most;
    const double needed = 1.25 * recipe_bytes_held(work->recipe, work->options.stage, shards) *
                          (double)model_parameters(&work->model) * ranks_on_a_device(work->world);
    return over_ranks(work->world, INSTEP_MIN, (double)info.memory_bytes - needed) >= 0;
}

static void measure_if_possible(const request *asked, const workload *work, json_t *report)
{
    // Whoever names a model gets to try it, unless it is on fewer ranks than the job was given.
    const bool must_try = asked->names_models && work->world == world;
    const char *obstacle = model_tensors(&work->model) == 0 ? "there are no matrices"
                           : !must_try && !fits(work)       ? "it needs more memory"
                                                            : NULL;
    if (!obstacle) {
        measure(asked, work, report);
    } else if (instep_world_rank(world) == 0) {
        fprintf(stderr, "%s on %s is left out at stage %d on %d rank(s): %s\n", work->recipe->name,
                work->model.name, stage_number(work), instep_world_ranks(work->world), obstacle);
    }
}

static void measure_stages(const request *asked, workload work, json_t *report)
{
    work.model.hidden_only = work.recipe->hidden_only;
    for (int stage = 0; stage <= 3; stage++) {
        if (asked->stages >> stage & 1) {
            work.options.stage = stage == 0 ? INSTEP_STAGE_0 : (instep_stage)stage;
            work.caller_memory =
                asked->memory ? asked->memory == HOLDER_CALLER : work.model.width == 0 && stage < 3;
            measure_if_possible(asked, &work, report);
        }
    }
}

static void measure_recipes(const request *asked, workload work, json_t *report)
{
    for (int f = 0; f < COUNT_OF(families); f++) {
        for (int r = 0; r < families[f].count; r++) {
            if (asked->recipes[f] >> r & 1) {
                work.recipe = &families[f].recipes[r];
                measure_stages(asked, work, report);
            }
        }
    }
}

void measure_each(const request *asked, instep_world *among, json_t *report)
{
    for (int m = 0; m < COUNT_OF(models); m++) {
        if (asked->models >> m & 1) {
            measure_recipes(asked, (workload){among, models[m], .options = asked->options}, report);
        }
    }
}

// ---- The job

static json_t *describe_job(const request *asked)
{
    instep_device_info info = {.size = sizeof info};
    instep_world_info place = {.size = sizeof place};
    check(instep_device_get_info(device, &info));
    check(instep_world_get_info(world, &place));
    const int sharers = ranks_on_a_device(world);
    const bool shares_gpu = info.is_gpu && sharers > 1;
    const int hosts = (int)over_ranks(world, INSTEP_SUM, place.local_rank == 0);
    if (asked->prints) {
        printf("%s (%d compute units), through %s; %d rank(s) on %d host(s), transport %s.\n",
               info.name, info.compute_units, instep_backend_name(info.backend), place.ranks, hosts,
               instep_transport_name(place.transport));
    }
    if (asked->prints && shares_gpu) {
        printf("%d ranks SHARE ONE GPU and take turns on it. Times say nothing of separate GPUs.\n",
               sharers);
    }
    // clang-format off
    return json_pack("{ss ss si ss si si sb sI sb sf s{} s[]}",
        "backend", instep_backend_name(info.backend),
        "device", info.name,
        "compute_units", info.compute_units,
        "transport", instep_transport_name(place.transport),
        "ranks", place.ranks,
        "hosts", hosts,
        "ranks_share_a_gpu", shares_gpu,
        "micro_batches", (json_int_t)asked->options.micro_batches,
        "reproducible", asked->options.reproducible,
        "offload", asked->options.offload,
        "shapes", "results");
    // clang-format on
}

int main(int argc, char **argv)
{
    request asked = read_request(argc, argv);
    check(instep_world_create(NULL, &world));
    device = instep_world_device(world);
    const bool leads = instep_world_rank(world) == 0;
    asked.prints = leads && !asked.json;

    json_t *report = describe_job(&asked);
    if (asked.mode->run) {
        asked.mode->run(&asked, report);
    } else {
        measure_each(&asked, world, report);
    }
    if (leads && asked.json) {
        json_dumpf(report, stdout, JSON_REAL_PRECISION(6));
        putchar('\n');
    }
    json_decref(report);
    leave_own_world();
    instep_world_destroy(world);
}
