// What streams, events and their device know of each other.
#pragma once

#include "single/runtime/device.h"

// Grows with everything that is queued on the stream.
static inline int64_t stream_position(const instep_stream *stream)
{
    return stream->launches + stream->follows;
}

// Records the stream's `last_event`.
instep_status stream_mark_end(instep_stream *stream);

// Tells the stream of that number, if it is still there, how far it was seen to have come.
void stream_note_progress(instep_device *root, int64_t number, int64_t position);

// On all the streams that the device has had.
int64_t stream_count_launches(instep_device *root);

// Frees what an idle stream has gathered: its attachments, its stopwatch and its events.
void stream_clear(instep_stream *stream);

// Refuses a stream or an event, named by `what`, whose device is `root` and not the stream's.
instep_status stream_check_same_device(const instep_stream *stream, const instep_device *root,
                                       const char *what);
