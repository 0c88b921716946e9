// How the rest of the library tells the profiler, and NVTX tools, what it queues.
//
//   return IN_SPAN(stream, KERNEL_SPAN("scale", 8 * count), launch(stream, count));
#pragma once

#include "single/runtime/device.h"

#include <instep/profiler.h>

// Which peak the bytes are held against.
typedef enum span_path { THROUGH_MEMORY, OVER_LINK, OVER_NETWORK, PATH_COUNT } span_path;

typedef struct work_span {
    instep_work_kind kind;
    const char *name;
    int64_t bytes;
    span_path path;
    bool is_opaque; // Nothing within it is recorded, or slowed by stamps.
} work_span;

#define SPAN(of_kind, called, ...) ((work_span){.kind = (of_kind), .name = (called), __VA_ARGS__})
#define KERNEL_SPAN(called, moved) SPAN(INSTEP_WORK_KERNEL, called, .bytes = (moved))
#define TRANSFER_SPAN(called, moved, way)                                                          \
    SPAN(INSTEP_WORK_TRANSFER, called, .bytes = (moved), .path = (way))
#define COLLECTIVE_SPAN(called, sent)                                                              \
    SPAN(INSTEP_WORK_COLLECTIVE, called, .bytes = (sent), .path = OVER_NETWORK)
#define RANGE_SPAN(called, moved) SPAN(INSTEP_WORK_RANGE, called, .bytes = (moved))
#define GRAPH_SPAN(called) SPAN(INSTEP_WORK_GRAPH, called, .is_opaque = true)

static inline bool spans_are_watched(const instep_stream *stream)
{
    return __builtin_expect(
        atomic_load_explicit(&stream->root->watchers, memory_order_acquire) != 0, false);
}

// Gives the status of `call`, which queues on `stream`. While nobody watches, that costs one
// branch, and `what` is not evaluated.
#define IN_SPAN(stream, what, call)                                                                \
    (spans_are_watched(stream) ? (span_begin(stream, &(what)), span_end(stream, call)) : (call))

// They nest. The end returns `status`, which is that of the work. Their own failures come from
// instep_profiler_stop(). During a capture they record nothing.
void span_begin(instep_stream *stream, const work_span *what);
instep_status span_end(instep_stream *stream, instep_status status);

// ---- For the device's life

void profiler_open(instep_device *root);

// Once the stream's work is done. The root's comes last.
void profiler_close(instep_stream *stream);
