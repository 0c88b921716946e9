// Wall time, from an idle device to an idle device.
#include "bench.h"

#include <stdlib.h>
#include <time.h>

enum { WARM_UP = 5 };

static double seconds_when_idle(void)
{
    check(instep_device_synchronize(device));
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int compare_doubles(const void *left, const void *right)
{
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

// Sorts the values.
static double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

double measure_copy_bandwidth(void)
{
    // Far larger than any cache, and several copies a round, so that no launch is counted.
    enum { COPIES = 8, ROUNDS = 5 };
    instep_device_info info = {.size = sizeof info};
    check(instep_device_get_info(device, &info));
    const int64_t most = info.is_gpu ? INT64_C(4) << 30 : INT64_C(512) << 20;
    const int64_t bytes = (most < info.memory_bytes / 8 ? most : info.memory_bytes / 8) & -4096;
    instep_memory source;
    instep_memory target;
    check(instep_device_allocate(device, bytes, &source));
    check(instep_device_allocate(device, bytes, &target));
    fill_random(INSTEP_FP32, source);
    check(instep_device_copy(device, source, target));
    double seconds[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        const double start = seconds_when_idle();
        for (int copy = 0; copy < COPIES; copy++) {
            check(instep_device_copy(device, source, target));
        }
        seconds[round] = seconds_when_idle() - start;
    }
    check(instep_device_free(device, source));
    check(instep_device_free(device, target));
    return 2.0 * COPIES * (double)bytes / median(seconds, ROUNDS);
}

static int64_t launches_so_far(void)
{
    instep_device_statistics statistics = {.size = sizeof statistics};
    check(instep_device_get_statistics(device, &statistics));
    return statistics.launches;
}

json_t *measure_time(const workload *work, int steps, double copy_bandwidth)
{
    double *seconds = calloc((size_t)steps, sizeof *seconds);
    if (!seconds) {
        die("the host is out of memory");
    }
    subject tested = subject_create(work);
    for (int step = 0; step < WARM_UP; step++) {
        subject_step(&tested, step == 0);
    }
    const int64_t launches_before = launches_so_far();
    for (int step = 0; step < steps; step++) {
        const double start = seconds_when_idle();
        // As under a schedule, so that sending the new rate is counted.
        check(instep_optimizer_set(tested.optimizer, 0, "lr", 1e-3 / (step + 2)));
        subject_step(&tested, false);
        seconds[step] = seconds_when_idle() - start;
    }
    const int64_t launches = (launches_so_far() - launches_before) / steps;
    subject_destroy(&tested, WARM_UP + steps);

    const double typical = median(seconds, steps);
    const int64_t bytes = model_parameters(work->model) * work->recipe->bytes_per_parameter;
    const double bandwidth = (double)bytes / typical;
    json_t *result =
        json_pack("{s:f, s:f, s:f, s:I, s:f, s:f, s:I}", "step_ms", 1e3 * typical, "fastest_ms",
                  1e3 * seconds[0], "slowest_ms", 1e3 * seconds[steps - 1], "bytes_moved",
                  (json_int_t)bytes, "gb_per_s", bandwidth / 1e9, "share_of_copy",
                  bandwidth / copy_bandwidth, "launches", (json_int_t)launches);
    free(seconds);
    return result;
}
