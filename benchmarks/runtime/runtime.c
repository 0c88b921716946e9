// --runtime: goes through the parts of the device runtime, on one device.
#include "runtime/runtime.h"

#include <math.h>
#include <stdio.h>
#include <strings.h>

static const struct part {
    const char *name;
    void (*measure)(const request *asked);
} parts[] = {
    // clang-format off
    {"transfers", measure_transfers},
    {"launches", measure_launches},
    {"kernels", measure_kernels},
    {"pool", measure_pool},
    {"graphs", measure_graphs},
    {"profiler", measure_profiler},
    {"tuner", measure_tuner},
    {NULL, NULL},
    // clang-format on
};

static json_t *figures; // Of the part under way.
static bool prints;

void report_figure(const char *name, double value, const char *unit_name)
{
    json_t *measured = isfinite(value) ? json_real(value) : json_null();
    json_object_set_new(figures, name, json_pack("{so ss}", "value", measured, "unit", unit_name));
    if (prints) {
        printf(isfinite(value) ? "  %-56s %12.5g %s\n" : "  %-56s            -\n", name, value,
               unit_name);
        fflush(stdout);
    }
}

static void measure_parts(const request *asked, json_t *report)
{
    json_t *all = json_object();
    json_object_set_new(report, "runtime", all);
    prints = asked->prints;
    char names[256] = "";
    int length = 0;
    for (const struct part *each = parts; each->name; each++) {
        length += snprintf(names + length, sizeof names - (size_t)length, " %s", each->name);
        if (!asked->part || strcasecmp(asked->part, each->name) == 0) {
            figures = json_object();
            json_object_set_new(all, each->name, figures);
            if (prints) {
                printf("%s\n", each->name);
            }
            each->measure(asked);
        }
    }
    if (json_object_size(all) == 0) {
        die("there is no --runtime=\"%s\"; there are:%s", asked->part, names);
    }
}

const mode runtime_mode = {.flag = "runtime", .steps = 30, .has_parts = true, .run = measure_parts};
