#include "common/checkpoints.h"

#include "common/job.h"
#include "common/optimizer.h"

#include <float.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// ---- The blob: JSON, which reads the same on any machine

// With the step, "order" is the position in the data. The library itself compares the rule and the
// formats, and the layout is free to change.
static json_t *describe_run(const checkpoints *saves, double loss)
{
    const training_options *options = saves->options;
    char data[64];
    snprintf(data, sizeof data, "samples with checksum %016" PRIx64, saves->data_checksum);
    json_error_t error;
    // clang-format off
    json_t *run = json_pack_ex(&error, 0, "{s{ss sI sI} s{sf ss? sf so sb} so}",
        "order",
            "data", data,
            "seed", (json_int_t)options->seed,
            "batch", (json_int_t)options->batch,
        "tuning",
            "lr", optimizer_first_rate(options),
            "schedule", options->schedule,
            "ema", options->ema_decay,
            "micro-batch", options->micro_batch ? json_integer(options->micro_batch) : json_null(),
            "reproducible", options->reproducible,
        "loss", isfinite(loss) ? json_real(loss) : json_null());
    // clang-format on
    if (!run) {
        job_fail(INSTEP_ERROR_ARGUMENT, "the options cannot be saved: %s", error.text);
    }
    for (int i = 0; i < MODEL_SIZES && options->sizes[i].flag; i++) {
        json_object_set_new(json_object_get(run, "order"), options->sizes[i].flag,
                            json_integer(options->sizes[i].value));
    }
    return run;
}

// For free().
static char *to_text(const json_t *value, int digits)
{
    char *text =
        json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(digits));
    if (!text) {
        job_fail(INSTEP_ERROR_MEMORY, "the host has no room to describe the run");
    }
    return text;
}

// ---- Resuming

static json_t *option_in(const json_t *run, const char *part, const char *flag)
{
    return json_object_get(json_object_get(run, part), flag);
}

static void compare_options(const char *path, const json_t *saved, const json_t *asked,
                            const char *part, bool may_change)
{
    const char *flag = NULL;
    json_t *value = NULL;
    json_object_foreach(json_object_get(asked, part), flag, value) {
        const json_t *before = option_in(saved, part, flag);
        if (!before) {
            job_fail(
                INSTEP_ERROR_ARGUMENT,
                "%s is another program's, as it records no --%s; name another --checkpoint-dir",
                path, flag);
        }
        if (json_equal(before, value)) {
            continue;
        }
        char *was = to_text(before, DBL_DIG);
        char *is = to_text(value, DBL_DIG);
        if (!may_change) {
            job_fail(INSTEP_ERROR_ARGUMENT,
                     "--%s is %s, but %s was saved with %s. Go on with that, or name another "
                     "--checkpoint-dir to start anew",
                     flag, is, path, was);
        }
        job_say("note: --%s was %s, and is %s from here on", flag, was, is);
        free(was);
        free(is);
    }
}

// Returns the loss that was saved.
static double reconcile(const checkpoints *saves, const instep_load_result *loaded)
{
    json_t *saved = json_loadb(loaded->blob, (size_t)loaded->blob_bytes, 0, NULL);
    json_t *asked = describe_run(saves, NAN);
    compare_options(loaded->path, saved, asked, "order", false);
    compare_options(loaded->path, saved, asked, "tuning", true);

    // The load has put back the saved hyperparameters.
    const bool is_same_schedule =
        json_equal(option_in(saved, "tuning", "schedule"), option_in(asked, "tuning", "schedule"));
    optimizer_tune(saves->optimizer, saves->options, !is_same_schedule);

    const json_t *number = json_object_get(saved, "loss");
    const double loss = json_is_number(number) ? json_number_value(number) : NAN;
    json_decref(saved);
    json_decref(asked);
    return loss;
}

progress checkpoints_resume(checkpoints *saves)
{
    const training_options *options = saves->options;
    saves->newest_step = -1;
    instep_load_result loaded = {.size = sizeof loaded};
    if (options->checkpoint_folder) {
        const instep_load_options how = {.size = sizeof how, .resumes = 1};
        const instep_status status =
            instep_optimizer_load(saves->optimizer, options->checkpoint_folder, &how, &loaded);
        // Another model is the command line's fault, and no restart cures that.
        check(status == INSTEP_ERROR_MISMATCH ? INSTEP_ERROR_ARGUMENT : status);
    }
    if (!loaded.path) {
        return (progress){0, NAN};
    }
    const double loss = reconcile(saves, &loaded);
    if (loaded.step > options->steps) {
        job_fail(INSTEP_ERROR_ARGUMENT,
                 "--steps is %" PRId64 " in all, but %s has taken %" PRId64 " already",
                 options->steps, loaded.path, loaded.step);
    }
    job_say("resumed at step %" PRId64 " from %s", loaded.step, loaded.path);
    saves->newest_step = loaded.step;
    return (progress){loaded.step, loss};
}

// ---- Saving

static void save(checkpoints *saves, progress now, bool is_asynchronous)
{
    json_t *run = describe_run(saves, now.loss);
    char *blob = to_text(run, DBL_DECIMAL_DIG);
    const instep_save_options how = {
        .size = sizeof how,
        .blob = blob,
        .blob_bytes = (int64_t)strlen(blob),
        .keep = saves->options->keep,
        .asynchronous = is_asynchronous,
    };
    check(instep_optimizer_save(saves->optimizer, saves->options->checkpoint_folder, &how));
    job_say("%s step %" PRId64, is_asynchronous ? "saving" : "saved", now.step);
    saves->newest_step = now.step;
    free(blob);
    json_decref(run);
}

void checkpoints_catch_signals(const training_options *options)
{
    if (options->checkpoint_folder) {
        check(instep_stop_on_signal(SIGUSR1));
        check(instep_stop_on_signal(SIGTERM));
    }
}

bool checkpoints_after_step(checkpoints *saves, progress now)
{
    const training_options *options = saves->options;
    if (!options->checkpoint_folder || now.step == options->steps) {
        return false;
    }
    int32_t stops = 0;
    check(instep_world_should_stop(job.world, &stops));
    if (!stops && is_due(now.step, options->save_every)) {
        save(saves, now, options->saves_asynchronously);
    }
    return stops;
}

void checkpoints_finish(checkpoints *saves, progress now)
{
    if (!saves->options->checkpoint_folder || now.step == saves->newest_step) {
        return;
    }
    // The failure of an earlier save must not cost this one, which makes up for it.
    if (instep_optimizer_finish_save(saves->optimizer) != INSTEP_OK) {
        job_say("note: step %" PRId64 " was not saved: %s", saves->newest_step,
                instep_error_message());
    }
    save(saves, now, false);
}
