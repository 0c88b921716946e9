// Starting, stopping and reading a profile.
#include "single/runtime/profiler/profiler.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/sized.h"
#include "single/runtime/profiler/nvtx.h"
#include "single/runtime/profiler/peaks.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DEFAULT_RECORDS = 1 << 18 };

// ---- Life

static instep_status create(instep_device *root)
{
    if (!root->profiler) {
        TRY(NEW_ARRAY(root->profiler, 1));
        pthread_mutex_init(&root->profiler->tracks_lock, NULL);
        pthread_mutex_init(&root->profiler->ledger_lock, NULL);
    }
    return INSTEP_OK;
}

void profiler_open(instep_device *root)
{
    if (!root->backend->only_counts && nvtx_tool_is_attached() && create(root) == INSTEP_OK) {
        root->watchers = WATCHER_TOOL;
    }
}

void profiler_close(instep_stream *stream)
{
    profiler *self = stream->profiler;
    if (self) {
        stream->watchers = 0;
    }
    track_close(stream);
    if (self) {
        stamp_forget(stream, &self->start.taken);
        ledger_destroy(self->ledger);
        pthread_mutex_destroy(&self->tracks_lock);
        pthread_mutex_destroy(&self->ledger_lock);
        free(self);
        stream->profiler = NULL;
    }
}

// ---- The device's clock and the host's

// A stamp is reached between its queueing and the end of the wait for it.
static instep_status try_anchor(instep_stream *stream, anchor *made)
{
    const double before = clock_seconds();
    TRY(stamp_take(stream, &made->taken));
    TRY(device_wait(stream, made->taken.event));
    made->doubt = (clock_seconds() - before) / 2;
    made->clock = before + made->doubt;
    return INSTEP_OK;
}

static instep_status drop_anchor(instep_stream *stream, anchor *best)
{
    enum { TRIES = 5 };
    anchor other = {0};
    instep_status status = try_anchor(stream, best);
    for (int i = 1; i < TRIES && status == INSTEP_OK; i++) {
        status = try_anchor(stream, &other);
        if (status == INSTEP_OK && other.doubt < best->doubt) {
            const anchor worse = *best;
            *best = other;
            other = worse;
        }
    }
    stamp_forget(stream, &other.taken);
    return status;
}

// The host's seconds in one of the device's. Two crystals drift apart by microseconds a second,
// which would soon shift the ranks against each other. It is as near to 1 as the anchors allow.
static double pace_between(const anchor *start, const anchor *stop, double device_seconds)
{
    const double host_seconds = stop->clock - start->clock;
    const double doubt = start->doubt + stop->doubt;
    const double nearest = fmin(fmax(device_seconds, host_seconds - doubt), host_seconds + doubt);
    return device_seconds > 0 ? nearest / device_seconds : 1;
}

// ---- Starting and stopping

static instep_status read_options(const instep_profiler_options *given,
                                  instep_profiler_options *options)
{
    TRY(SIZED_READ(instep_profiler_options, given, options));
    if (options->most_records < -1) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "most_records is %" PRId64 "; it must be a count, or -1 for none",
                    options->most_records);
    }
    options->most_records = options->most_records ? options->most_records : DEFAULT_RECORDS;
    const double peaks[] = {options->memory_peak, options->link_peak, options->network_peak};
    static const char *const names[] = {"memory_peak", "link_peak", "network_peak"};
    for (int i = 0; i < COUNT_OF(peaks); i++) {
        if (!isfinite(peaks[i]) || peaks[i] < 0) {
            return FAIL(INSTEP_ERROR_ARGUMENT, "%s is %g; it must be in bytes a second, or 0",
                        names[i], peaks[i]);
        }
    }
    return INSTEP_OK;
}

static void halt(instep_device *root)
{
    root->watchers &= ~WATCHER_PROFILE;
    tracks_drain(root->profiler);
}

static void replace_ledger(profiler *self, ledger *fresh)
{
    pthread_mutex_lock(&self->ledger_lock);
    ledger_destroy(self->ledger);
    self->ledger = fresh;
    self->trouble.status = INSTEP_OK;
    pthread_mutex_unlock(&self->ledger_lock);
}

instep_status instep_profiler_start(instep_device *device, const instep_profiler_options *options)
{
    TRY(device_check(device));
    TRY(device_check_running(device, __func__));
    instep_profiler_options complete;
    TRY(read_options(options, &complete));
    TRY(create(device->root));
    profiler *self = device->root->profiler;
    TRY(peaks_complete(device, self->measured_peaks, &complete));
    ledger *fresh = NULL;
    TRY(ledger_create(&complete, &fresh));
    halt(device->root);
    replace_ledger(self, fresh);
    TRY(drop_anchor(device, &self->start));
    device->root->watchers |= WATCHER_PROFILE;
    return INSTEP_OK;
}

static instep_status close_ledger(instep_device *device, profiler *self, anchor *stop)
{
    TRY(device_check(device));
    TRY(failure_raise(&self->trouble));
    double seconds = 0;
    TRY(drop_anchor(device, stop));
    TRY(stamp_seconds_between(device, &self->start.taken, &stop->taken, &seconds));
    return ledger_close(self->ledger, seconds, pace_between(&self->start, stop, seconds));
}

instep_status instep_profiler_stop(instep_device *device)
{
    TRY(device_check(device));
    TRY(device_check_running(device, __func__));
    if (!profiler_is_running(device)) {
        return FAIL(INSTEP_ERROR_ORDER, "the profiler is not running");
    }
    halt(device->root);
    anchor stop = {0};
    const instep_status status = close_ledger(device, device->root->profiler, &stop);
    stamp_forget(device, &stop.taken);
    return status;
}

// ---- Results

instep_status profiler_results(const instep_device *device, const ledger **results)
{
    REFUSE_NULL(device);
    if (profiler_is_running(device)) {
        return FAIL(INSTEP_ERROR_ORDER, "the profiler is running; call instep_profiler_stop first");
    }
    const profiler *self = device->root->profiler;
    if (!self || !self->ledger || !self->ledger->table) {
        return FAIL(INSTEP_ERROR_ORDER, "there is no profile; call instep_profiler_start first");
    }
    *results = self->ledger;
    return INSTEP_OK;
}

static instep_status check_index(const char *what, int64_t index, int64_t count)
{
    return index >= 0 && index < count
               ? INSTEP_OK
               : FAIL(INSTEP_ERROR_ARGUMENT, "there is no %s %" PRId64 "; the profile has %" PRId64,
                      what, index, count);
}

instep_status instep_profiler_get_summary(const instep_device *device,
                                          instep_profile_summary *summary)
{
    const ledger *results = NULL;
    TRY(profiler_results(device, &results));
    return SIZED_WRITE(instep_profile_summary, &results->summary, summary);
}

instep_status instep_profiler_get_entry(const instep_device *device, int64_t index,
                                        instep_profile_entry *entry)
{
    const ledger *results = NULL;
    TRY(profiler_results(device, &results));
    TRY(check_index("entry", index, results->summary.entries));
    return SIZED_WRITE(instep_profile_entry, &results->entries[index].shown, entry);
}

instep_status instep_profiler_get_stream(const instep_device *device, int64_t index,
                                         instep_profile_stream *stream)
{
    const ledger *results = NULL;
    TRY(profiler_results(device, &results));
    TRY(check_index("stream", index, results->summary.streams));
    return SIZED_WRITE(instep_profile_stream, &results->streams[index], stream);
}

instep_status instep_profiler_get_record(const instep_device *device, int64_t index,
                                         instep_profile_record *record)
{
    const ledger *results = NULL;
    TRY(profiler_results(device, &results));
    TRY(check_index("record", index, results->summary.records));
    const ledger_record *kept = &results->records[index];
    const instep_profile_record result = {.entry = kept->entry,
                                          .stream = kept->stream,
                                          .bytes = kept->bytes,
                                          .start_seconds = kept->start,
                                          .seconds = kept->seconds};
    return SIZED_WRITE(instep_profile_record, &result, record);
}

instep_status instep_profiler_get_table(const instep_device *device, const char **table)
{
    const ledger *results = NULL;
    TRY(profiler_results(device, &results));
    REFUSE_NULL(table);
    *table = results->table;
    return INSTEP_OK;
}
