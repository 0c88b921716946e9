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

// The mean of `steps`, numbered from `first`.
static double time_steps(const subject *tested, int first, int steps)
{
    double seconds = 0;
    for (int step = first; step < first + steps; step++) {
        const double start = seconds_when_idle();
        // As under a schedule, so that sending the new rate is counted.
        check(instep_optimizer_set(tested->optimizer, 0, "lr", 1e-3 / (step + 2)));
        subject_step(tested, false);
        seconds += seconds_when_idle() - start;
    }
    return seconds / steps;
}

json_t *measure_time(const workload *work, int least_steps, double copy_bandwidth)
{
    subject tested = subject_create(work);
    // A median of single steps would leave out those in which Lookahead acts. A round has one.
    double lookahead_steps = 0;
    check(instep_optimizer_get(tested.optimizer, 0, "lookahead_steps", &lookahead_steps));
    const int round_steps = lookahead_steps > 0 ? (int)lookahead_steps : 1;
    const int rounds = (least_steps + round_steps - 1) / round_steps;
    const int steps = rounds * round_steps;
    double *seconds = calloc((size_t)rounds, sizeof *seconds);
    if (!seconds) {
        die("the host is out of memory");
    }
    for (int step = 0; step < WARM_UP; step++) {
        subject_step(&tested, step == 0);
    }
    const int64_t launches_before = launches_so_far();
    for (int round = 0; round < rounds; round++) {
        seconds[round] = time_steps(&tested, round * round_steps, round_steps);
    }
    const int64_t launches = (launches_so_far() - launches_before) / steps;
    const int64_t held = subject_bytes_held(&tested);
    subject_destroy(&tested, WARM_UP + steps);

    const double typical = median(seconds, rounds);
    const double parameters = (double)model_parameters(&work->model);
    const double moved = recipe_bytes_moved(work->recipe, (int)lookahead_steps);
    const double bandwidth = parameters * moved / typical;
    // clang-format off
    json_t *result = json_pack("{sf sf sf sI sf sf sf sf sI}",
        "step_ms", 1e3 * typical,
        "fastest_ms", 1e3 * seconds[0],
        "slowest_ms", 1e3 * seconds[rounds - 1],
        "bytes_moved", (json_int_t)(parameters * moved),
        "moved_per_parameter", moved,
        "held_per_parameter", (double)held / parameters,
        "gb_per_s", bandwidth / 1e9,
        "share_of_copy", bandwidth / copy_bandwidth,
        "launches", (json_int_t)launches);
    // clang-format on
    free(seconds);
    return result;
}
