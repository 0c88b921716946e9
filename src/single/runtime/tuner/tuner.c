#include "single/runtime/tuner/tuner.h"

#include "base/clock.h"
#include "single/runtime/cache/kernel_cache.h"
#include "single/runtime/profiler/spans.h"
#include "single/runtime/stamps.h"

#include <stdlib.h>
#include <string.h>

typedef struct device_referee {
    const tuning_subject *subject;
    instep_stream *stream;
    uint64_t right_hash;
    int launches; // In a sample.
    stamp before;
    stamp after;
} device_referee;

// ---- Measuring

static instep_status take_sample(void *context, int shape, double *seconds)
{
    device_referee *self = context;
    const tuning_subject *subject = self->subject;
    // Else values would drift towards zeros or infinities, which some arithmetic is slow on.
    TRY(scratch_restore(subject->data));
    // One more, which leaves the caches as a run of launches does, and lets the host get ahead.
    TRY(subject->writes_integers ? INSTEP_OK : subject->launch(subject->context, shape));
    TRY(stamp_take(self->stream, &self->before));
    for (int i = 0; i < self->launches; i++) {
        TRY(subject->launch(subject->context, shape));
    }
    TRY(stamp_take(self->stream, &self->after));
    TRY(stamp_seconds_between(self->stream, &self->before, &self->after, seconds));
    *seconds = fmax(*seconds / self->launches, 1e-9);
    return INSTEP_OK;
}

// If it fails, `outcome` says where.
static instep_status run_once(const device_referee *self, int shape, instep_trial_outcome *outcome,
                              uint64_t *hash)
{
    const tuning_subject *subject = self->subject;
    *outcome = INSTEP_TRIAL_NOT_BUILT;
    TRY(subject->build(subject->context, shape));
    *outcome = INSTEP_TRIAL_NOT_LAUNCHED;
    TRY(scratch_restore(subject->data));
    TRY(subject->launch(subject->context, shape));
    TRY(scratch_hash(subject->data, hash));
    *outcome = INSTEP_TRIAL_TIMED;
    return INSTEP_OK;
}

static instep_status admit_default(device_referee *self, instep_trial_outcome *outcome)
{
    const double sample_seconds = 1e-3; // Long beside a stamp's grain.
    const double most_launches = self->subject->writes_integers ? 1 : 32;
    uint64_t again = 0;
    TRY(run_once(self, DEFAULT_SHAPE, outcome, &self->right_hash));
    TRY(run_once(self, DEFAULT_SHAPE, outcome, &again));
    if (again != self->right_hash) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED,
                    "the kernel gave other bits in a second run on the same data, so no shape can "
                    "be shown to keep its result");
    }
    double seconds = 0;
    TRY(take_sample(self, DEFAULT_SHAPE, &seconds));
    self->launches = (int)fmin(ceil(sample_seconds / seconds), most_launches);
    return INSTEP_OK;
}

static instep_status admit(void *context, int shape, instep_trial_outcome *outcome)
{
    device_referee *self = context;
    if (shape == DEFAULT_SHAPE) {
        return admit_default(self, outcome);
    }
    uint64_t hash = 0;
    const instep_status status = run_once(self, shape, outcome, &hash);
    if (status == INSTEP_OK && hash != self->right_hash) {
        *outcome = INSTEP_TRIAL_OTHER_BITS;
        set_error_message("it writes other bits than the default");
    }
    return device_has_failed(self->stream) ? status : INSTEP_OK;
}

static double read_clock(void *context)
{
    (void)context;
    return clock_seconds();
}

instep_status tuner_run(const contest_rules *rules, const tuning_subject *subject, contest *held)
{
    device_referee self = {subject, subject->data->stream, .launches = 1};
    const referee judge = {admit, take_sample, read_clock, &self};
    const instep_status status =
        IN_SPAN(self.stream, SPAN(INSTEP_WORK_RANGE, "tuning", .is_opaque = true),
                contest_run(rules, &judge, held));
    stamp_forget(self.stream, &self.before);
    stamp_forget(self.stream, &self.after);
    return status;
}

// ---- Remembering

static store_key on_device(const instep_device *device, store_key subject)
{
    store_key key = device_store_key(device);
    store_key_add_text(&key, "tuning");
    store_key_add(&key, &subject, sizeof subject);
    store_key_add(&key, &device->info.compute_units, sizeof device->info.compute_units);
    return key;
}

void tuner_remember(instep_device *device, store_key key, const contest_result *result)
{
    store_write(device_store(device), on_device(device, key), result, sizeof *result);
}

bool tuner_recall(instep_device *device, store_key key, const grid *shapes, contest_result *result)
{
    void *data = NULL;
    size_t bytes = 0;
    if (!store_read(device_store(device), on_device(device, key), &data, &bytes)) {
        return false;
    }
    const contest_result *found = data;
    const bool fits = bytes == sizeof *found && found->choice >= DEFAULT_SHAPE &&
                      found->choice < grid_size(shapes);
    if (fits) {
        *result = *found;
    }
    free(data);
    return fits;
}

bool tuner_is_content(const contest_rules *rules, const contest_result *result)
{
    // What is left of a commit's budget is never quite the same twice.
    const double slack = 1.1;
    return result->trial_count >= contest_planned_trials(rules) ||
           rules->seconds <= slack * result->budget_used_up;
}
