#include "single/update/fused_step.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/fingerprint.h"
#include "single/update/work_list.h"

#include <instep/optimizer.h>

#include <stdlib.h>

// What one step sends to the device and gets back, in pinned memory. The host may be several steps
// ahead, so each step in flight has its own.
typedef struct flight {
    verdict *decided;
    step_settings *settings;
    u64 *census; // The tally without its squares.
    segment *segments;
    void *landed; // An event.
} flight;

struct fused_step {
    holdings tables;
    work_list work;
    int32_t groups;
    const kernel *decide;

    // On the device.
    instep_memory segments;
    instep_memory constants;
    instep_memory progresses;
    instep_memory settings;
    instep_memory tally;
    instep_memory decided;

    pinned_memory staging;
    flight flights[INSTEP_STEPS_IN_FLIGHT];
    int64_t steps_begun;
    bool is_fresh; // The device has been sent nothing yet.
    bool gradients_moved;
};

// ---- Set-up

instep_memory fused_step_tally(const fused_step *step, bool with_squares)
{
    const int64_t left_out = with_squares ? 0 : TALLY_MICRO_BATCHES * (int64_t)sizeof(u64);
    return memory_part(step->tally, left_out, step->tally.bytes - left_out);
}

static instep_status allocate_tables(fused_step *step)
{
    const size_t tensors = (size_t)step->work.tensor_count;
    const struct {
        instep_memory *memory;
        size_t bytes;
    } tables[] = {
        {&step->segments, tensors * sizeof(segment)},
        {&step->constants, tensors * sizeof(coefficients)},
        {&step->progresses, tensors * sizeof(progress)},
        {&step->settings, sizeof(step_settings) + sizeof(double) * MAX_OPTIONS * step->groups},
        {&step->tally, (TALLY_GRADIENTS + tensors) * sizeof(u64)},
        {&step->decided, sizeof(verdict)},
    };
    for (int i = 0; i < COUNT_OF(tables); i++) {
        TRY(holdings_allocate(&step->tables, FOR_TABLES, (int64_t)tables[i].bytes,
                              tables[i].memory));
    }
    return INSTEP_OK;
}

static instep_status allocate_flights(fused_step *step)
{
    enum { ALIGNMENT = 64 };
    const int64_t settings_at = round_up(step->decided.bytes, ALIGNMENT);
    const int64_t census_at = settings_at + round_up(step->settings.bytes, ALIGNMENT);
    const int64_t segments_at =
        census_at + round_up(fused_step_tally(step, false).bytes, ALIGNMENT);
    const int64_t each = segments_at + round_up(step->segments.bytes, ALIGNMENT);
    TRY(device_pin(step->tables.device, each * INSTEP_STEPS_IN_FLIGHT, &step->staging));
    memset(step->staging.data, 0, (size_t)each * INSTEP_STEPS_IN_FLIGHT);
    for (int i = 0; i < INSTEP_STEPS_IN_FLIGHT; i++) {
        char *start = (char *)step->staging.data + i * each;
        step->flights[i] = (flight){
            .decided = (void *)start,
            .settings = (void *)(start + settings_at),
            .census = (void *)(start + census_at),
            .segments = (void *)(start + segments_at),
        };
    }
    return INSTEP_OK;
}

static instep_status inherit(fused_step *step, const fused_step *previous)
{
    instep_device *device = step->tables.device;
    TRY(device_copy(device, previous->progresses,
                    memory_part(step->progresses, 0, previous->progresses.bytes)));
    TRY(device_copy(device, previous->decided, step->decided));
    // Verdicts that the host has not seen yet may hold an alarm.
    TRY(device_synchronize(device));
    step->steps_begun = previous->steps_begun;
    for (int i = 0; i < INSTEP_STEPS_IN_FLIGHT; i++) {
        *step->flights[i].decided = *previous->flights[i].decided;
    }
    return INSTEP_OK;
}

static instep_status set_up(fused_step *step, update_tensor *tensors, int32_t count,
                            const fused_step *previous)
{
    instep_device *device = step->tables.device;
    TRY(work_list_make(&step->tables, tensors, count, &step->work));
    const kernel_request decide = decide_request();
    TRY(kernel_get(device, &decide, &step->decide));
    TRY(allocate_tables(step));
    TRY(allocate_flights(step));
    const verdict before_any_step = {.gradient_norm = -1, .clip_factor = 1};
    return previous ? inherit(step, previous)
                    : device_write(device, &before_any_step, step->decided);
}

instep_status fused_step_create(instep_device *device, update_tensor *tensors, int32_t count,
                                int32_t groups, const fused_step *previous, fused_step **created)
{
    fused_step *step = malloc(sizeof *step);
    if (!step) {
        free(tensors);
        return FAIL_NO_MEMORY();
    }
    *step = (fused_step){.tables.device = device, .groups = groups, .is_fresh = true};
    const instep_status status = set_up(step, tensors, count, previous);
    if (status != INSTEP_OK) {
        fused_step_destroy(step);
        return status;
    }
    *created = step;
    return INSTEP_OK;
}

void fused_step_destroy(fused_step *step)
{
    if (!step) {
        return;
    }
    device_unpin(step->tables.device, step->staging);
    for (int i = 0; i < INSTEP_STEPS_IN_FLIGHT; i++) {
        device_forget(step->tables.device, step->flights[i].landed);
    }
    holdings_trim(&step->tables, 0);
    work_list_free(&step->work);
    free(step);
}

const update_tensor *fused_step_tensor(const fused_step *step, int32_t tensor)
{
    return &step->work.tensors[tensor];
}

void fused_step_move_gradient(fused_step *step, int32_t tensor, instep_memory gradient)
{
    step->work.tensors[tensor].arrays[ARRAY_GRADIENT] = gradient;
    step->gradients_moved = true;
}

int64_t fused_step_table_bytes(const fused_step *step)
{
    return holdings_bytes(&step->tables, FOR_TABLES);
}

// ---- What the host sends

static flight *flight_of(fused_step *step, int64_t number)
{
    return &step->flights[(number + INSTEP_STEPS_IN_FLIGHT) % INSTEP_STEPS_IN_FLIGHT];
}

static u64 fingerprint_of(const void *data, int64_t bytes, u64 fingerprint)
{
    for (int64_t offset = 0; offset < bytes; offset += sizeof(u64)) {
        u64 word = 0;
        memcpy(&word, (const char *)data + offset, sizeof word);
        fingerprint = fingerprint_add(fingerprint, word);
    }
    return fingerprint;
}

static void write_inputs(const fused_step *step, const step_inputs *inputs, flight *now)
{
    step_settings *settings = now->settings;
    *settings = *inputs->settings;
    settings->measures_norm = settings->skip_nonfinite != 0 || isfinite(settings->max_grad_norm);
    settings->fingerprints = 0;
    if (step->groups > 0) {
        memcpy(settings + 1, inputs->options, step->settings.bytes - sizeof *settings);
    }
    // One rank cannot disagree, and a changing fingerprint would make it send the census anew.
    const u64 mine =
        inputs->ranks > 1 ? fingerprint_of(settings, step->settings.bytes, inputs->history) : 0;
    settings->fingerprints = mine * (u64)inputs->ranks;

    now->census[0] = (u64)inputs->micro_batches;
    now->census[TALLY_FINGERPRINTS - TALLY_MICRO_BATCHES] = mine;
    u64 *gradients = &now->census[TALLY_GRADIENTS - TALLY_MICRO_BATCHES];
    for (int32_t t = 0; t < step->work.tensor_count; t++) {
        gradients[t] = inputs->has_gradient[t];
    }
}

// Sends only what has changed since the last step: in a steady run on one rank, nothing.
static instep_status send_inputs(fused_step *step, const step_inputs *inputs, flight *now)
{
    instep_device *device = step->tables.device;
    const flight *last = flight_of(step, step->steps_begun - 1);
    const instep_memory census = fused_step_tally(step, false);
    write_inputs(step, inputs, now);
    if (step->is_fresh || memcmp(now->settings, last->settings, step->settings.bytes) != 0) {
        TRY(device_upload(device, now->settings, step->settings));
    }
    const bool was_added_to = inputs->ranks > 1;
    if (step->is_fresh || was_added_to || memcmp(now->census, last->census, census.bytes) != 0) {
        TRY(device_upload(device, now->census, census));
    }
    if (step->is_fresh || step->gradients_moved) {
        work_list_refresh(device, &step->work);
        memcpy(now->segments, step->work.segments, step->segments.bytes);
        TRY(device_upload(device, now->segments, step->segments));
    }
    step->is_fresh = false;
    step->gradients_moved = false;
    return INSTEP_OK;
}

// ---- The step

static instep_status launch_measure(const fused_step *step, const work_run *run, bool skips_absent)
{
    launch_range range = run->range;
    range.skips_absent = skips_absent;
    const instep_memory memories[] = {
        step->work.owners, step->segments, step->tally, {.handle = run->handles[ARRAY_GRADIENT]}};
    return kernel_launch(step->tables.device, step->work.batches[range.batch].measure,
                         divide_up(range.end - range.first, MEASURE_BLOCKS),
                         KERNEL_ARGUMENTS(memories, range));
}

instep_status fused_step_measure(fused_step *step, const step_inputs *inputs, verdict *earlier)
{
    flight *now = flight_of(step, step->steps_begun);
    TRY(device_wait(step->tables.device, now->landed));
    *earlier = *now->decided;
    TRY(send_inputs(step, inputs, now));

    // With several ranks, what was absent here has been reduced as zeros.
    const bool is_alone = inputs->ranks == 1;
    if (is_alone) {
        work_list_find_idle(&step->work, inputs->has_gradient);
    }
    for (int32_t i = 0; now->settings->measures_norm && i < step->work.run_count; i++) {
        if (!step->work.runs[i].is_idle) {
            TRY(launch_measure(step, &step->work.runs[i], is_alone));
        }
    }
    return INSTEP_OK;
}

static instep_status launch_decide(const fused_step *step)
{
    const launch_range unused = {0};
    const instep_memory memories[] = {step->tally, step->settings, step->decided};
    return kernel_launch(step->tables.device, step->decide, 1, KERNEL_ARGUMENTS(memories, unused));
}

static instep_status launch_advance(const fused_step *step, int32_t batch_index)
{
    const launch_range range = {.end = (u32)step->work.tensor_count, .batch = (u32)batch_index};
    const instep_memory memories[] = {step->segments, step->tally,      step->settings,
                                      step->decided,  step->progresses, step->constants};
    return kernel_launch(step->tables.device, step->work.batches[batch_index].advance,
                         divide_up(range.end, ADVANCE_THREADS), KERNEL_ARGUMENTS(memories, range));
}

static instep_status launch_update(const fused_step *step, const work_run *run)
{
    enum { TABLES = 3 };
    instep_memory memories[TABLES + ARRAY_COUNT] = {step->work.owners, step->segments,
                                                    step->constants};
    for (int array = 0; array < ARRAY_COUNT; array++) {
        memories[TABLES + array].handle = run->handles[array];
    }
    return kernel_launch(step->tables.device, step->work.batches[run->range.batch].update,
                         run->range.end - run->range.first, KERNEL_ARGUMENTS(memories, run->range));
}

instep_status fused_step_apply(fused_step *step)
{
    TRY(launch_decide(step));
    for (int32_t i = 0; i < step->work.batch_count; i++) {
        TRY(launch_advance(step, i));
    }
    for (int32_t i = 0; i < step->work.run_count; i++) {
        if (!step->work.runs[i].is_idle) {
            TRY(launch_update(step, &step->work.runs[i]));
        }
    }
    flight *now = flight_of(step, step->steps_begun++);
    TRY(device_download(step->tables.device, step->decided, now->decided));
    return device_record(step->tables.device, &now->landed);
}

bool fused_step_has_unseen_mismatch(const fused_step *step)
{
    if (!device_settle(step->tables.device)) {
        return false;
    }
    bool found = false;
    for (int i = 0; i < INSTEP_STEPS_IN_FLIGHT; i++) {
        found |= step->flights[i].decided->alarm == ALARM_MISMATCH;
    }
    return found;
}

instep_status fused_step_read_verdict(const fused_step *step, verdict *last)
{
    return device_read(step->tables.device, step->decided, last);
}

instep_status fused_step_read_progress(const fused_step *step, int32_t tensor, progress *result)
{
    const int64_t bytes = sizeof *result;
    return device_read(step->tables.device, memory_part(step->progresses, tensor * bytes, bytes),
                       result);
}
