// --footprint: the memory that a rank holds after a whole step, by instep's count and the system's.
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

static int64_t resident_bytes(void)
{
#ifdef __GLIBC__
    malloc_trim(0); // What an earlier workload freed would be reused, and not be seen as growth.
#endif
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file || !fgets(line, sizeof line, file)) {
        die("cannot read /proc/self/statm");
    }
    fclose(file);
    char *after_size = NULL;
    strtoll(line, &after_size, 10);
    return strtoll(after_size, NULL, 10) * sysconf(_SC_PAGESIZE);
}

static json_t *fullest(int64_t bytes)
{
    return json_integer((json_int_t)over_ranks(world, INSTEP_MAX, (double)bytes));
}

static json_t *measure(const request *asked, const workload *work, const json_t *report)
{
    (void)asked;
    (void)report;
    const int64_t resident_before = resident_bytes();
    subject tested = subject_create(work);
    subject_step(&tested, GRADIENTS_RANDOM, NULL);
    instep_footprint held = {.size = sizeof held};
    instep_world_info info = {.size = sizeof info};
    check(instep_optimizer_get_footprint(tested.optimizer, &held));
    check(instep_world_get_info(world, &info));
    const int64_t growth = resident_bytes() - resident_before;
    subject_destroy(&tested);

    const struct {
        const char *name;
        int64_t bytes;
    } figures[] = {
        {"state", held.state},
        {"unsharded_state", held.unsharded_state},
        {"gradients", held.gradients},
        {"bucket_space", held.bucket_space},
        {"weights", held.weights},
        {"tables", held.tables},
        {"scratch", held.scratch},
        {"total", held.total},
        {"offloaded_state", held.offloaded_state},
    };
    json_t *result = json_pack("{s:i}", "shard_ranks", tested.layout.shard_ranks);
    for (int i = 0; i < COUNT_OF(figures); i++) {
        json_object_set_new(result, figures[i].name, fullest(figures[i].bytes));
    }
    // Only on the CPU is the device's memory the process's.
    json_object_set_new(result, "resident_growth",
                        info.backend == INSTEP_BACKEND_CPU ? fullest(growth) : json_null());
    return result;
}

static void print(const json_t *result)
{
    const double share = number(result, "unsharded_state") / number(result, "shard_ranks");
    printf("%-9s %-18s %-7s stage %.0f: state %.1f MB (%.4f of its share), weights %.1f, gradients "
           "%.1f, buckets %.1f, total %.1f",
           text(result, "model"), text(result, "recipe"), text(result, "memory"),
           number(result, "stage"), number(result, "state") / 1e6,
           share > 0 ? number(result, "state") / share : 1, number(result, "weights") / 1e6,
           number(result, "gradients") / 1e6, number(result, "bucket_space") / 1e6,
           number(result, "total") / 1e6);
    if (number(result, "offloaded_state") > 0) {
        printf(", offloaded %.1f", number(result, "offloaded_state") / 1e6);
    }
    if (has(result, "resident_growth")) {
        printf(", resident %.1f", number(result, "resident_growth") / 1e6);
    }
    putchar('\n');
}

const mode footprint_mode = {.flag = "footprint", .measure = measure, .print = print};
