// Times at which a stream reaches a place. Where the backend has no timed events, a stamp waits for
// the stream and reads the host's clock.
#pragma once

#include "single/runtime/device.h"

// It starts as zeros, and may be taken again and again.
typedef struct stamp {
    void *event;
    double clock;
} stamp;

instep_status stamp_take(instep_stream *stream, stamp *taken);
void stamp_forget(instep_stream *stream, stamp *forgotten);

// Waits for `later`. `earlier` must have been reached by then.
instep_status stamp_seconds_between(instep_stream *stream, const stamp *earlier, const stamp *later,
                                    double *seconds);

// So many that the oldest is long past, and reading it does not hold the host back.
enum { RING_STAMPS = 1024 };

// One stream's stamps, to be read late. Each but the first ends a stretch of time. What the
// stretches mean, the ring's owner keeps in an array of its own, by the same slots.
typedef struct stamp_ring {
    stamp stamps[RING_STAMPS];
    int64_t oldest; // The time up to this one has been read.
    int64_t next;
} stamp_ring;

static inline bool stamp_ring_is_full(const stamp_ring *ring)
{
    return ring->next - ring->oldest == RING_STAMPS;
}

static inline bool stamp_ring_has_unread(const stamp_ring *ring)
{
    return ring->oldest + 1 < ring->next;
}

// The ring must not be full.
instep_status stamp_ring_add(instep_stream *stream, stamp_ring *ring, int *slot);

// Waits for the oldest stretch that is unread, and gives the slot of its end.
instep_status stamp_ring_read(instep_stream *stream, stamp_ring *ring, int *slot, double *seconds);

void stamp_ring_forget(instep_stream *stream, stamp_ring *ring);
