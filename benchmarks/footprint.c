// The memory that a rank holds after whole steps, by instep's own count and by the system's.
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int64_t resident_bytes(void)
{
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

static json_t *most_of_any_rank(int64_t bytes)
{
    double most = (double)bytes;
    check(instep_all_reduce_host(world, INSTEP_MAX, 1, &most));
    return json_integer((json_int_t)most);
}

json_t *measure_footprint(const workload *work)
{
    const int64_t resident_before = resident_bytes();
    subject tested = subject_create(work);
    subject_step(&tested, true);
    instep_footprint held = {.size = sizeof held};
    instep_world_info info = {.size = sizeof info};
    check(instep_optimizer_get_footprint(tested.optimizer, &held));
    check(instep_world_get_info(world, &info));
    const int64_t growth = resident_bytes() - resident_before;
    subject_destroy(&tested, 1);

    const struct {
        const char *name;
        int64_t bytes;
    } figures[] = {
        {"state", held.state},         {"unsharded_state", held.unsharded_state},
        {"gradients", held.gradients}, {"bucket_space", held.bucket_space},
        {"weights", held.weights},     {"tables", held.tables},
        {"scratch", held.scratch},     {"total", held.total},
    };
    json_t *result = json_object();
    for (int i = 0; i < COUNT_OF(figures); i++) {
        json_object_set_new(result, figures[i].name, most_of_any_rank(figures[i].bytes));
    }
    // Only on the CPU is the device's memory the process's.
    json_object_set_new(result, "resident_growth",
                        info.backend == INSTEP_BACKEND_CPU ? most_of_any_rank(growth)
                                                           : json_null());
    return result;
}
