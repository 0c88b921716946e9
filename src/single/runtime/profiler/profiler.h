// A device's profiler. Each stream has a track of stamps, and all tracks are read into one ledger.
#pragma once

#include "single/runtime/profiler/ledger.h"
#include "single/runtime/stamps.h"

#include <pthread.h>

// The bits of `watchers` in the device.
enum { WATCHER_PROFILE = 1, WATCHER_TOOL = 2 };

// A stamp whose time on the host's clock is known.
typedef struct anchor {
    stamp taken;
    double clock;
    double doubt; // The clock may be out by so much, either way.
} anchor;

// Locks are taken in this order: that of the tracks, one track's own, that of the ledger.
typedef struct profiler {
    pthread_mutex_t tracks_lock;
    LIST_HEAD(, track) tracks;
    pthread_mutex_t ledger_lock;
    ledger *ledger; // Null if there is no profile, running or stopped.
    failure trouble;
    anchor start;
    double measured_peaks[PATH_COUNT];
} profiler;

static inline bool profiler_is_running(const instep_device *device)
{
    return device->root->watchers & WATCHER_PROFILE;
}

// Once the profiler no longer runs: reads all stamps into the ledger.
void tracks_drain(profiler *owner);

// The same for one stream at any time, and it frees its track.
void track_close(instep_stream *stream);

// Refuses a device that has no stopped profile.
instep_status profiler_results(const instep_device *device, const ledger **results);
