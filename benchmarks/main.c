// instep-bench: the command line, and the report.
#include "bench.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char usage[] =
    "usage: instep-bench [--model NAME]... [--family NAME]... [--recipe NAME]...\n"
    "                    [--memory library|caller] [--steps N] [--footprint [--stage 0|1|2]]\n"
    "                    [--json]\n"
    "Times one optimizer step on one device (INSTEP_BACKEND chooses it), against a plain copy.\n"
    "  --model      124m, 1.5b (the shapes of GPT-2) or 2000x4096. Default: all that fit\n"
    "  --family     one of those below, or all. Default: adamw, unless there is a --recipe\n"
    "  --recipe     one of those below\n"
    "  --memory     who holds weights and gradients. Default: the caller for 2000x4096 alone\n"
    "  --steps      how many to time. Default: 30\n"
    "  --footprint  report the fullest rank's memory instead; run it under mpirun\n"
    "The families, and their recipes:\n";

typedef enum holder { HOLDER_BY_MODEL, HOLDER_LIBRARY, HOLDER_CALLER } holder;

typedef struct request {
    unsigned models; // A bit for each.
    unsigned recipes[COUNT_OF(families)];
    bool names_recipes;
    holder memory;
    int steps;
    int stage;
    bool footprint;
    bool json;
} request;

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

// ---- The command line

#define FIND_NAMED(flag, table)                                                                    \
    find_named(flag, &(table)[0].name, sizeof(table)[0], COUNT_OF(table))

static void print_help(void)
{
    fputs(usage, stdout);
    for (const family *each = families; each < families + COUNT_OF(families); each++) {
        printf("  %-12s", each->name);
        for (int i = 0; i < each->count; i++) {
            printf("%s %s", i > 0 && i % 7 == 0 ? "\n              " : "", each->recipes[i].name);
        }
        putchar('\n');
    }
}

static int find_named(const char *flag, const char *const *name, size_t stride, int count)
{
    for (int i = 0; i < count; i++, name = (const void *)((const char *)name + stride)) {
        if (strcasecmp(optarg, *name) == 0) {
            return i;
        }
    }
    die("there is no %s \"%s\"; see --help", flag, optarg);
}

static void ask_for_family(request *asked)
{
    if (strcasecmp(optarg, "all") == 0) {
        memset(asked->recipes, 0xff, sizeof asked->recipes);
    } else {
        asked->recipes[FIND_NAMED("--family", families)] = ~0U;
    }
}

static void ask_for_recipe(request *asked)
{
    for (int f = 0; f < COUNT_OF(families); f++) {
        for (int r = 0; r < families[f].count; r++) {
            if (strcasecmp(optarg, families[f].recipes[r].name) == 0) {
                asked->recipes[f] |= 1U << r;
                return;
            }
        }
    }
    die("there is no --recipe \"%s\"; see --help", optarg);
}

static int whole_number(const char *flag, int least, int most)
{
    char *end = NULL;
    const long value = strtol(optarg, &end, 10);
    if (end == optarg || *end || value < least || value > most) {
        die("%s is \"%s\"; it takes a whole number from %d to %d", flag, optarg, least, most);
    }
    return (int)value;
}

static void read_flag(int flag, request *asked)
{
    static const struct {
        const char *name;
    } holders[] = {{"library"}, {"caller"}};
    switch (flag) {
    case 'm':
        asked->models |= 1U << FIND_NAMED("--model", models);
        break;
    case 'r':
        ask_for_recipe(asked);
        asked->names_recipes = true;
        break;
    case 'a':
        ask_for_family(asked);
        asked->names_recipes = true;
        break;
    case 'o':
        asked->memory = HOLDER_LIBRARY + FIND_NAMED("--memory", holders);
        break;
    case 'n':
        asked->steps = whole_number("--steps", 1, 1000000);
        break;
    case 's':
        asked->stage = whole_number("--stage", 0, 2);
        break;
    case 'f':
        asked->footprint = true;
        break;
    case 'j':
        asked->json = true;
        break;
    case 'h':
        print_help();
        exit(EXIT_SUCCESS);
    default:
        die("see --help");
    }
}

static request parse(int argc, char **argv)
{
    static const struct option flags[] = {
        {"model", required_argument, NULL, 'm'},  {"family", required_argument, NULL, 'a'},
        {"recipe", required_argument, NULL, 'r'}, {"memory", required_argument, NULL, 'o'},
        {"steps", required_argument, NULL, 'n'},  {"stage", required_argument, NULL, 's'},
        {"footprint", no_argument, NULL, 'f'},    {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},         {0},
    };
    request asked = {.stage = -1};
    for (int flag = 0; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
        read_flag(flag, &asked);
    }
    if (optind < argc) {
        die("\"%s\" is not a flag; see --help", argv[optind]);
    }
    if (asked.footprint ? asked.steps > 0 : asked.stage >= 0) {
        die("--stage goes with --footprint, and --steps without it");
    }
    if (!asked.names_recipes) {
        asked.recipes[0] = ~0U;
    }
    asked.steps = asked.steps > 0 ? asked.steps : 30;
    asked.stage = asked.stage >= 0 ? asked.stage : 1;
    return asked;
}

// ---- The report

static double number(const json_t *result, const char *key)
{
    return json_number_value(json_object_get(result, key));
}

static void print_result(const request *asked, const workload *work, const json_t *result)
{
    printf("%-9s %-18s %-7s", work->model.name, work->recipe->name,
           work->caller_memory ? "caller" : "library");
    if (asked->footprint) {
        const double share =
            number(result, "unsharded_state") / (asked->stage == 0 ? 1 : instep_world_ranks(world));
        printf("  state %.1f MB (%.4f of its share), gradients %.1f, buckets %.1f, total %.1f\n",
               number(result, "state") / 1e6, number(result, "state") / share,
               number(result, "gradients") / 1e6, number(result, "bucket_space") / 1e6,
               number(result, "total") / 1e6);
    } else {
        printf(" %9.3f ms %7.1f GB/s %6.1f%% of the copy; a parameter moves %5.2f bytes and holds "
               "%5.2f; %.0f launches\n",
               number(result, "step_ms"), number(result, "gb_per_s"),
               100 * number(result, "share_of_copy"), number(result, "moved_per_parameter"),
               number(result, "held_per_parameter"), number(result, "launches"));
    }
    fflush(stdout);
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

static void measure(const request *asked, const workload *work, json_t *report)
{
    // Many results share their shapes, and so refer to them by a key.
    char shapes[32];
    snprintf(shapes, sizeof shapes, "%s%s", work->model.name,
             work->model.hidden_only ? " hidden" : "");
    json_object_set_new(json_object_get(report, "shapes"), shapes, shapes_of(&work->model));

    const double copy_bandwidth = 1e9 * number(report, "copy_gb_per_s");
    json_t *result = asked->footprint ? measure_footprint(work)
                                      : measure_time(work, asked->steps, copy_bandwidth);
    json_object_update_new(result, json_pack("{s:s, s:s, s:s, s:s}", "model", work->model.name,
                                             "shapes", shapes, "recipe", work->recipe->name,
                                             "memory", work->caller_memory ? "caller" : "library"));
    json_array_append_new(json_object_get(report, "results"), result);
    if (!asked->json && instep_world_rank(world) == 0) {
        print_result(asked, work, result);
    }
}

// Collective. With room to spare.
static bool fits(const workload *work)
{
    instep_device_info info = {.size = sizeof info};
    instep_world_info place = {.size = sizeof place};
    check(instep_device_get_info(device, &info));
    check(instep_world_get_info(world, &place));
    double room = (double)info.memory_bytes / (info.is_gpu ? 1 : place.local_ranks);
    check(instep_all_reduce_host(world, INSTEP_MIN, 1, &room));
    return 1.25 * recipe_bytes_held(work->recipe) * (double)model_parameters(&work->model) <= room;
}

static void measure_if_possible(const request *asked, const model *shapes, const recipe *chosen,
                                json_t *report)
{
    workload work = {
        .model = *shapes,
        .recipe = chosen,
        .caller_memory = asked->memory ? asked->memory == HOLDER_CALLER : shapes->width == 0,
        .stage = asked->stage == 0 ? INSTEP_STAGE_0 : (instep_stage)asked->stage,
    };
    work.model.hidden_only = chosen->hidden_only;
    const char *obstacle = model_tensors(&work.model) == 0  ? "there are no matrices"
                           : !asked->models && !fits(&work) ? "it needs more memory"
                                                            : NULL;
    if (!obstacle) {
        measure(asked, &work, report);
    } else if (instep_world_rank(world) == 0) {
        fprintf(stderr, "%s on %s is left out: %s\n", chosen->name, shapes->name, obstacle);
    }
}

static void measure_model(const request *asked, const model *shapes, json_t *report)
{
    for (int f = 0; f < COUNT_OF(families); f++) {
        for (int r = 0; r < families[f].count; r++) {
            if (asked->recipes[f] >> r & 1) {
                measure_if_possible(asked, shapes, &families[f].recipes[r], report);
            }
        }
    }
}

int main(int argc, char **argv)
{
    const request asked = parse(argc, argv);
    check(instep_world_create(NULL, &world));
    if (!asked.footprint && instep_world_ranks(world) > 1) {
        die("times are for one device, so start it without a launcher, or add --footprint");
    }
    device = instep_world_device(world);
    instep_device_info info = {.size = sizeof info};
    check(instep_device_get_info(device, &info));
    const bool leads = instep_world_rank(world) == 0;

    const double copy_bandwidth = asked.footprint ? 0 : measure_copy_bandwidth();
    json_t *report =
        json_pack("{s:s, s:s, s:i, s:i, s:i, s:f, s:{}, s:[]}", "backend",
                  instep_backend_name(info.backend), "device", info.name, "compute_units",
                  info.compute_units, "ranks", instep_world_ranks(world), "stage", asked.stage,
                  "copy_gb_per_s", copy_bandwidth / 1e9, "shapes", "results");
    if (leads && !asked.json && !asked.footprint) {
        printf("%s, through %s, copies %.1f GB/s (read and written)\n", info.name,
               instep_backend_name(info.backend), copy_bandwidth / 1e9);
    }
    for (int m = 0; m < COUNT_OF(models); m++) {
        if (!asked.models || asked.models >> m & 1) {
            measure_model(&asked, &models[m], report);
        }
    }
    if (leads && asked.json) {
        json_dumpf(report, stdout, JSON_REAL_PRECISION(6));
        putchar('\n');
    }
    json_decref(report);
    instep_world_destroy(world);
}
