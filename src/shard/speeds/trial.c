#include "shard/speeds/trial.h"

#include "base/arithmetic.h"
#include "base/clock.h"
#include "single/update/sum_rows.h"

#include <stdlib.h>

// The two arrays together are larger than a GPU's cache, and than a rank's share of a CPU's.
enum { ARRAY_BYTES = 64 << 20, LAPS = 9 };

#define LAP_SECONDS 0.02

// Adding one array to another reads two and writes one.
static instep_status sweep(const speed_trial *trial, int64_t times)
{
    for (int64_t i = 0; i < times; i++) {
        TRY(sum_rows(trial->device, INSTEP_FP32, trial->source, true, trial->target));
    }
    return device_synchronize(trial->device);
}

instep_status speed_trial_prepare(instep_device *device, speed_trial *trial)
{
    *trial = (speed_trial){.device = device};
    TRY(device_allocate(device, ARRAY_BYTES, &trial->source));
    TRY(device_allocate(device, ARRAY_BYTES, &trial->target));
    TRY(device_fill(device, 0, trial->source));
    TRY(device_fill(device, 0, trial->target));
    return sweep(trial, 1);
}

static int slower_first(const void *first, const void *second)
{
    const double a = *(const double *)first;
    const double b = *(const double *)second;
    return (a > b) - (a < b);
}

// The median lap counts. Each has as many sweeps as would have filled the one before.
instep_status speed_trial_run(const speed_trial *trial, double *speed)
{
    double speeds[LAPS];
    int64_t sweeps = 1;
    int laps = 0;
    const double end = clock_seconds() + LAPS * LAP_SECONDS;
    for (double start = clock_seconds(); laps < 3 || (laps < LAPS && start < end); laps++) {
        TRY(sweep(trial, sweeps));
        const double now = clock_seconds();
        const double each = fmax(now - start, 1e-6) / (double)sweeps;
        speeds[laps] = 3.0 * ARRAY_BYTES / each;
        sweeps = larger(llround(LAP_SECONDS / each), 1);
        start = now;
    }
    qsort(speeds, laps, sizeof *speeds, slower_first);
    *speed = speeds[laps / 2];
    return INSTEP_OK;
}

void speed_trial_end(const speed_trial *trial)
{
    device_release(trial->device, trial->source);
    device_release(trial->device, trial->target);
}
