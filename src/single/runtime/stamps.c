#include "single/runtime/stamps.h"

#include "base/clock.h"

instep_status stamp_take(instep_stream *stream, stamp *taken)
{
    TRY(stream->capture ? device_check_running(stream, "taking a time") : INSTEP_OK);
    if (stream->backend->stamp) {
        TRY(DEVICE_CALL(stream, stamp, &taken->event));
        // Asking makes a backend that gathers its work submit it, or the time would be taken late.
        return DEVICE_CALL(stream, reach, taken->event, &(bool){false});
    }
    TRY(device_synchronize(stream));
    taken->clock = clock_seconds();
    return INSTEP_OK;
}

void stamp_forget(instep_stream *stream, stamp *forgotten)
{
    device_forget(stream, forgotten->event);
    *forgotten = (stamp){0};
}

instep_status stamp_seconds_between(instep_stream *stream, const stamp *earlier, const stamp *later,
                                    double *seconds)
{
    if (!later->event) {
        *seconds = later->clock - earlier->clock;
        return INSTEP_OK;
    }
    TRY(device_wait(stream, later->event));
    return DEVICE_CALL(stream, seconds_between, earlier->event, later->event, seconds);
}

instep_status stamp_ring_add(instep_stream *stream, stamp_ring *ring, int *slot)
{
    *slot = (int)(ring->next % RING_STAMPS);
    TRY(stamp_take(stream, &ring->stamps[*slot]));
    ring->next++;
    return INSTEP_OK;
}

instep_status stamp_ring_read(instep_stream *stream, stamp_ring *ring, int *slot, double *seconds)
{
    const stamp *start = &ring->stamps[ring->oldest++ % RING_STAMPS];
    *slot = (int)(ring->oldest % RING_STAMPS);
    return stamp_seconds_between(stream, start, &ring->stamps[*slot], seconds);
}

void stamp_ring_forget(instep_stream *stream, stamp_ring *ring)
{
    for (int slot = 0; slot < RING_STAMPS; slot++) {
        stamp_forget(stream, &ring->stamps[slot]);
    }
}
