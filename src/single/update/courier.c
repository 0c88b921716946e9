#include "single/update/courier.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/fingerprint.h"

#include <stdlib.h>

instep_status courier_make(instep_device *device, const step_tables *tables,
                           const courier *previous, courier *made)
{
    enum { ALIGNMENT = 64 };
    *made = (courier){.device = device, .tables = tables, .is_fresh = true};
    const int64_t settings_at = round_up(tables->decided.bytes, ALIGNMENT);
    const int64_t census_at = settings_at + round_up(tables->settings.bytes, ALIGNMENT);
    const int64_t segments_at = census_at + round_up(census_in(tables->tally).bytes, ALIGNMENT);
    const int64_t each = segments_at + round_up(tables->segments.bytes, ALIGNMENT);
    TRY(NEW_ARRAY(made->had_gradient, tables->segments.bytes / (int64_t)sizeof(segment)));
    TRY(device_pin(device, each * INSTEP_STEPS_IN_FLIGHT, &made->staging));
    for (int i = 0; i < INSTEP_STEPS_IN_FLIGHT; i++) {
        char *start = (char *)made->staging.data + i * each;
        memset(start, 0, (size_t)segments_at);
        made->flights[i] = (flight){
            .decided = (void *)start,
            .settings = (void *)(start + settings_at),
            .census = (void *)(start + census_at),
            .segments = (void *)(start + segments_at),
        };
    }
    if (previous) {
        // Verdicts that the host has not seen yet may hold an alarm.
        TRY(device_synchronize(device));
        made->departures = previous->departures;
        for (int i = 0; i < INSTEP_STEPS_IN_FLIGHT; i++) {
            made->flights[i].number = previous->flights[i].number;
            *made->flights[i].decided = *previous->flights[i].decided;
        }
    }
    return INSTEP_OK;
}

void courier_free(courier *post)
{
    if (!post->device) {
        return;
    }
    free(post->had_gradient);
    device_unpin(post->device, post->staging);
    for (int i = 0; i < INSTEP_STEPS_IN_FLIGHT; i++) {
        device_forget(post->device, post->flights[i].landed);
    }
}

static flight *flight_of(courier *post, int64_t departure)
{
    return &post->flights[(departure + INSTEP_STEPS_IN_FLIGHT) % INSTEP_STEPS_IN_FLIGHT];
}

bool measures_norm(const step_inputs *inputs)
{
    const step_settings *settings = inputs->settings;
    return inputs->is_probe || settings->skip_nonfinite != 0 || settings->loss_scaling != 0 ||
           isfinite(settings->max_grad_norm);
}

static void write_inputs(const step_inputs *inputs, int64_t settings_bytes, flight *now)
{
    step_settings *settings = now->settings;
    *settings = *inputs->settings;
    settings->measures_norm = measures_norm(inputs);
    settings->fingerprints = 0;
    if (inputs->options) {
        memcpy(settings + 1, inputs->options, settings_bytes - sizeof *settings);
    }
    // One rank cannot disagree, and a changing fingerprint would make it send the census anew.
    const u64 history = fingerprint_add(inputs->history, inputs->is_probe);
    const u64 mine = inputs->ranks > 1 ? fingerprint_bytes(history, settings, settings_bytes) : 0;
    settings->fingerprints = mine * (u64)inputs->ranks;

    now->number = inputs->number;
    now->census[0] = (u64)inputs->micro_batches;
    now->census[TALLY_ANNOUNCED - TALLY_MICRO_BATCHES] = (u64)(inputs->all_micro_batches + 1);
    now->census[TALLY_FINGERPRINTS - TALLY_MICRO_BATCHES] = mine;
}

// The entries for the tensors are written only if they are to be sent, as there may be thousands.
static instep_status send_census(courier *post, const step_inputs *inputs, int32_t tensors,
                                 flight *now, const flight *last)
{
    enum { COUNTS = TALLY_GRADIENTS - TALLY_MICRO_BATCHES };
    const bool was_added_to = inputs->ranks > 1;
    if (!post->is_fresh && !was_added_to &&
        memcmp(now->census, last->census, COUNTS * sizeof(u64)) == 0 &&
        (tensors == 0 || memcmp(post->had_gradient, inputs->has_gradient, tensors) == 0)) {
        return INSTEP_OK;
    }
    for (int32_t t = 0; t < tensors; t++) {
        now->census[COUNTS + t] = post->had_gradient[t] = inputs->has_gradient[t];
    }
    return device_upload(post->device, now->census, census_in(post->tables->tally));
}

// Sends only what has changed since the last step: in a steady run on one rank, nothing.
instep_status courier_send(courier *post, const step_inputs *inputs, work_list *work,
                           step_outcome *earlier)
{
    const step_tables *tables = post->tables;
    flight *now = flight_of(post, post->departures);
    const flight *last = flight_of(post, post->departures - 1);
    TRY(device_wait(post->device, now->landed));
    *earlier = (step_outcome){*now->decided, now->number};

    write_inputs(inputs, tables->settings.bytes, now);
    if (post->is_fresh || memcmp(now->settings, last->settings, tables->settings.bytes) != 0) {
        TRY(device_upload(post->device, now->settings, tables->settings));
    }
    TRY(send_census(post, inputs, work->tensor_count, now, last));
    if (post->gradients_moved) {
        work_list_refresh(post->device, work);
        memcpy(now->segments, work->segments, tables->segments.bytes);
        TRY(device_upload(post->device, now->segments, tables->segments));
    }
    post->is_fresh = false;
    post->gradients_moved = false;
    return INSTEP_OK;
}

instep_status courier_fetch(courier *post)
{
    flight *now = flight_of(post, post->departures++);
    TRY(device_download(post->device, post->tables->decided, now->decided));
    return device_record(post->device, &now->landed);
}

void courier_forget_verdicts(courier *post)
{
    for (int i = 0; i < INSTEP_STEPS_IN_FLIGHT; i++) {
        *post->flights[i].decided = (verdict){0};
    }
}

bool courier_has_unseen_mismatch(const courier *post)
{
    if (!device_settle(post->device)) {
        return false;
    }
    bool found = false;
    for (int i = 0; i < INSTEP_STEPS_IN_FLIGHT; i++) {
        found |= post->flights[i].decided->alarm == ALARM_MISMATCH;
    }
    return found;
}
