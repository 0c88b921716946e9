#include "single/runtime/profiler/peaks.h"

#include "base/arithmetic.h"
#include "base/log.h"
#include "single/runtime/stamps.h"

#include <math.h>
#include <string.h>

typedef struct peak_trial {
    instep_memory memory;
    pinned_memory pinned; // What is uploaded. Without it, one half of the memory goes to the other.
    stamp before;
    stamp after;
} peak_trial;

static instep_status move(instep_stream *stream, const peak_trial *trial)
{
    const int64_t half = trial->memory.bytes / 2;
    return trial->pinned.data ? device_upload(stream, trial->pinned.data, trial->memory)
                              : device_copy(stream, memory_part(trial->memory, 0, half),
                                            memory_part(trial->memory, half, half));
}

static instep_status run_trial(instep_stream *stream, span_path path, peak_trial *trial,
                               double *peak)
{
    enum { TRIES = 3 };
    // Far more than the caches hold.
    const int64_t in_memory = stream->info.is_gpu ? 1024 * MIB : 128 * MIB;
    const int64_t bytes = path == OVER_LINK ? 32 * MIB : in_memory;
    TRY(device_allocate_if_room(stream, bytes, &trial->memory));
    TRY(device_fill(stream, 1, trial->memory));
    if (path == OVER_LINK) {
        TRY(device_pin(stream, bytes, &trial->pinned));
        memset(trial->pinned.data, 1, (size_t)bytes);
    }
    for (int i = 0; i < TRIES; i++) {
        double seconds = 0;
        TRY(stamp_take(stream, &trial->before));
        TRY(move(stream, trial));
        TRY(stamp_take(stream, &trial->after));
        TRY(stamp_seconds_between(stream, &trial->before, &trial->after, &seconds));
        *peak = fmax(*peak, seconds > 0 ? (double)bytes / seconds : 0);
    }
    return INSTEP_OK;
}

static instep_status complete(instep_stream *stream, span_path path, double *measured, double *peak)
{
    if (*peak > 0 || *measured > 0) {
        *peak = *peak > 0 ? *peak : *measured;
        return INSTEP_OK;
    }
    peak_trial trial = {0};
    const instep_status status = run_trial(stream, path, &trial, measured);
    stamp_forget(stream, &trial.before);
    stamp_forget(stream, &trial.after);
    device_unpin(stream, trial.pinned);
    device_release(stream, trial.memory);
    *peak = *measured;
    if (status == INSTEP_ERROR_MEMORY) {
        log_line(LOG_WARN, "the profile lacks a peak bandwidth: %s", instep_error_message());
        return INSTEP_OK;
    }
    return status;
}

instep_status peaks_complete(instep_stream *stream, double *measured,
                             instep_profiler_options *options)
{
    if (options->memory_peak == 0) {
        options->memory_peak = stream->root->peak_bandwidth;
    }
    TRY(complete(stream, THROUGH_MEMORY, &measured[THROUGH_MEMORY], &options->memory_peak));
    return complete(stream, OVER_LINK, &measured[OVER_LINK], &options->link_peak);
}
