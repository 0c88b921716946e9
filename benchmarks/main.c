// instep-bench: the command line, and the report.
#include "bench.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static const char usage[] =
    "usage: instep-bench [--model NAME]... [--recipe NAME]... [--memory library|caller]\n"
    "                    [--steps N] [--footprint [--stage 0|1|2]] [--json]\n"
    "Times one AdamW step on one device (INSTEP_BACKEND chooses it), against a plain copy.\n"
    "  --model      124m, 1.5b (the shapes of GPT-2) or 2000x4096. Default: all that fit\n"
    "  --recipe     fp32, fp32-check, fp32-clip or bf16-clip. Default: all\n"
    "  --memory     who holds weights and gradients. Default: the caller for 2000x4096 alone\n"
    "  --steps      how many to time. Default: 30\n"
    "  --footprint  report the fullest rank's memory instead; run it under mpirun\n";

typedef enum holder { HOLDER_BY_MODEL, HOLDER_LIBRARY, HOLDER_CALLER } holder;

typedef struct request {
    unsigned models; // A bit for each.
    unsigned recipes;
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

static int find_named(const char *flag, const char *const *name, size_t stride, int count)
{
    for (int i = 0; i < count; i++, name = (const void *)((const char *)name + stride)) {
        if (strcasecmp(optarg, *name) == 0) {
            return i;
        }
    }
    die("there is no %s \"%s\"\n%s", flag, optarg, usage);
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
        asked->recipes |= 1U << FIND_NAMED("--recipe", recipes);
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
        fputs(usage, stdout);
        exit(EXIT_SUCCESS);
    default:
        die("see --help");
    }
}

static request parse(int argc, char **argv)
{
    static const struct option flags[] = {
        {"model", required_argument, NULL, 'm'},
        {"recipe", required_argument, NULL, 'r'},
        {"memory", required_argument, NULL, 'o'},
        {"steps", required_argument, NULL, 'n'},
        {"stage", required_argument, NULL, 's'},
        {"footprint", no_argument, NULL, 'f'},
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {0},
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
    printf("%-10s %-10s %-7s", work->model->name, work->recipe->name,
           work->caller_memory ? "caller" : "library");
    if (asked->footprint) {
        const double share =
            number(result, "unsharded_state") / (asked->stage == 0 ? 1 : instep_world_ranks(world));
        printf("  state %.1f MB (%.4f of its share), gradients %.1f, buckets %.1f, total %.1f\n",
               number(result, "state") / 1e6, number(result, "state") / share,
               number(result, "gradients") / 1e6, number(result, "bucket_space") / 1e6,
               number(result, "total") / 1e6);
    } else {
        printf(" %9.3f ms %7.3f GB %7.1f GB/s %6.1f%% of the copy, %.0f launches\n",
               number(result, "step_ms"), number(result, "bytes_moved") / 1e9,
               number(result, "gb_per_s"), 100 * number(result, "share_of_copy"),
               number(result, "launches"));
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

static void measure_model(const request *asked, const model *chosen, double copy_bandwidth,
                          json_t *report)
{
    json_object_set_new(json_object_get(report, "shapes"), chosen->name, shapes_of(chosen));
    for (int r = 0; r < COUNT_OF(recipes); r++) {
        if (asked->recipes && !(asked->recipes >> r & 1)) {
            continue;
        }
        const workload work = {
            .model = chosen,
            .recipe = &recipes[r],
            .caller_memory = asked->memory ? asked->memory == HOLDER_CALLER : chosen->width == 0,
            .stage = asked->stage == 0 ? INSTEP_STAGE_0 : (instep_stage)asked->stage,
        };
        json_t *result = asked->footprint ? measure_footprint(&work)
                                          : measure_time(&work, asked->steps, copy_bandwidth);
        json_object_update_new(result, json_pack("{s:s, s:s, s:s}", "model", chosen->name, "recipe",
                                                 work.recipe->name, "memory",
                                                 work.caller_memory ? "caller" : "library"));
        json_array_append_new(json_object_get(report, "results"), result);
        if (!asked->json && instep_world_rank(world) == 0) {
            print_result(asked, &work, result);
        }
    }
}

// Collective. With 16 bytes a parameter, and room to spare.
static bool fits(const model *chosen, const instep_device_info *info)
{
    instep_world_info place = {.size = sizeof place};
    check(instep_world_get_info(world, &place));
    double room = (double)info->memory_bytes / (info->is_gpu ? 1 : place.local_ranks);
    check(instep_all_reduce_host(world, INSTEP_MIN, 1, &room));
    return 20.0 * (double)model_parameters(chosen) <= room;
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
        if (asked.models ? asked.models >> m & 1 : fits(&models[m], &info)) {
            measure_model(&asked, &models[m], copy_bandwidth, report);
        } else if (!asked.models && leads) {
            fprintf(stderr, "%s is left out: it needs more memory\n", models[m].name);
        }
    }
    if (leads && asked.json) {
        json_dumpf(report, stdout, JSON_REAL_PRECISION(6));
        putchar('\n');
    }
    json_decref(report);
    instep_world_destroy(world);
}
