// A capture from its beginning to its end: the streams that join it, and its events.
#include "base/array.h"
#include "single/runtime/graph/parts.h"
#include "single/runtime/graph/tape.h"
#include "single/runtime/streams/stream.h"

#include <pthread.h>
#include <string.h>

// For each device's `capturing`, and that graph's lists. Streams that take no part in a capture
// still look at its events, from any thread.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

instep_status capture_append(void *items_address, int64_t *count, int64_t *capacity,
                             const void *item, size_t item_size)
{
    pthread_mutex_lock(&lock);
    const instep_status status = array_reserve(items_address, capacity, *count + 1, item_size);
    if (status == INSTEP_OK) {
        char *items = NULL;
        memcpy(&items, items_address, sizeof items);
        memcpy(items + (size_t)(*count)++ * item_size, item, item_size);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

// ---- Events

// The graph in whose capture `event` was last recorded, or null.
static instep_graph *find_event(const instep_device *device, void *event, bool removes)
{
    pthread_mutex_lock(&lock);
    instep_graph *graph = device->root->capturing;
    instep_graph *found = NULL;
    for (int64_t i = graph ? graph->event_count - 1 : -1; i >= 0 && !found; i--) {
        if (graph->events[i] == event) {
            found = graph;
            graph->events[i] = removes ? graph->events[--graph->event_count] : event;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

bool capture_has_event(const instep_device *device, void *event)
{
    return find_event(device, event, false) != NULL;
}

void capture_forget(instep_device *device, void *event)
{
    find_event(device, event, true);
}

instep_status capture_record(instep_stream *stream, void **event)
{
    static _Atomic uintptr_t tokens;
    capture_forget(stream, *event);
    if (stream->backend->record) {
        TRY(DEVICE_CALL(stream, record, event));
    } else {
        // The CPU has no events, but a stream that follows this one must still join the capture.
        *event = stream->capture ? (void *)++tokens : NULL;
    }
    instep_graph *graph = stream->capture;
    return graph ? CAPTURE_APPEND(graph->events, graph->event_count, graph->event_capacity, event)
                 : INSTEP_OK;
}

instep_status capture_check_reachable(instep_device *device, void *event)
{
    return capture_has_event(device, event)
               ? FAIL(INSTEP_ERROR_ORDER, "the host cannot wait for work that is going into a "
                                          "graph; call instep_graph_end first")
               : INSTEP_OK;
}

// ---- Streams

// A thread that waits for every stream must not record its event in the capture.
static void set_capture(instep_stream *stream, instep_graph *graph)
{
    pthread_mutex_lock(&stream->root->lists_lock);
    stream->capture = graph;
    pthread_mutex_unlock(&stream->root->lists_lock);
}

// Replays do not wait for what a stream has queued before, so this does.
static instep_status add_member(instep_graph *graph, instep_stream *stream)
{
    TRY(device_synchronize(stream));
    member added = {.stream = stream};
    TRY(lease_open(stream, &added.memory));
    const instep_status status =
        CAPTURE_APPEND(graph->members, graph->member_count, graph->member_capacity, &added);
    if (status != INSTEP_OK) {
        lease_seal(stream);
        lease_close(added.memory);
        return status;
    }
    set_capture(stream, graph);
    return INSTEP_OK;
}

instep_status capture_follow(instep_stream *stream, void *event)
{
    instep_graph *graph = find_event(stream, event, false);
    if (!graph && stream->capture) {
        return device_wait(stream, event); // A graph can depend on nothing outside it.
    }
    const bool joins = graph && !stream->capture;
    // CUDA's default stream cannot join. Nor would an optimizer's copies around each replay, which
    // go on the device's stream, be in order with a replay on another.
    if (joins && stream == stream->root) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "the device's own stream cannot join the capture of "
                                              "another; begin the capture on the device");
    }
    TRY(joins ? add_member(graph, stream) : INSTEP_OK);
    return stream->backend->follow ? DEVICE_CALL(stream, follow, event) : INSTEP_OK;
}

// A replay is over when the stream that it was queued on says so.
static instep_status join_members(instep_graph *graph)
{
    for (int64_t i = 1; i < graph->member_count; i++) {
        instep_stream *other = graph->members[i].stream;
        TRY(stream_mark_end(other));
        TRY(device_follow(graph->stream, other->last_event));
    }
    return INSTEP_OK;
}

static void dismiss_members(instep_graph *graph)
{
    pthread_mutex_lock(&lock);
    graph->root->capturing = NULL;
    pthread_mutex_unlock(&lock);
    for (int64_t i = 0; i < graph->member_count; i++) {
        set_capture(graph->members[i].stream, NULL);
        lease_seal(graph->members[i].stream);
    }
}

// ---- Beginning and end

static instep_status claim_device(instep_graph *graph)
{
    pthread_mutex_lock(&lock);
    const bool is_free = !graph->root->capturing;
    if (is_free) {
        graph->root->capturing = graph;
    }
    pthread_mutex_unlock(&lock);
    return is_free ? INSTEP_OK
                   : FAIL(INSTEP_ERROR_ORDER,
                          "the device is capturing a graph already; call instep_graph_end first");
}

static instep_status begin(instep_graph *graph)
{
    TRY(claim_device(graph));
    instep_stream *stream = graph->stream;
    instep_status status = add_member(graph, stream);
    status = status == INSTEP_OK ? KEEPER_CALL(graph, begin, &graph->kept) : status;
    if (status != INSTEP_OK) {
        dismiss_members(graph);
    }
    return status;
}

instep_status instep_graph_begin(instep_stream *stream)
{
    TRY(device_check(stream));
    if (stream != stream->root && !stream->is_callers) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "a graph cannot begin on a task's stream, which it would have to keep");
    }
    instep_graph *graph = NULL;
    TRY(NEW_ARRAY(graph, 1));
    graph->root = stream->root;
    graph->stream = stream;
    graph->keeper = stream->backend->graphs ? stream->backend->graphs : &tape_graphs;
    const instep_status status = begin(graph);
    if (status != INSTEP_OK) {
        graph_free(graph);
    }
    return status;
}

static void keep_first(failure *first, instep_status status)
{
    if (first->status == INSTEP_OK) {
        failure_keep(first, status);
    }
}

// The driver refuses every use of an event that was recorded in a capture that is over.
static instep_status revive_events(instep_graph *graph)
{
    for (int64_t i = 0; graph->stream->backend->graphs && i < graph->event_count; i++) {
        TRY(device_record(graph->stream, &graph->events[i]));
    }
    return INSTEP_OK;
}

// Each part is done whatever became of those before it.
static instep_status end(instep_graph *graph)
{
    failure first = {0};
    keep_first(&first, device_check(graph->stream));
    keep_first(&first, join_members(graph));
    keep_first(&first, KEEPER_CALL(graph, end, graph->kept, &graph->info.operations));
    dismiss_members(graph);
    keep_first(&first, revive_events(graph));
    for (int64_t i = 0; i < graph->guest_count; i++) {
        const guest *each = &graph->guests[i];
        keep_first(&first,
                   each->hooks->end_capture ? each->hooks->end_capture(each->self) : INSTEP_OK);
    }
    return failure_raise(&first);
}

instep_status instep_graph_end(instep_stream *stream, instep_graph **graph)
{
    if (graph) {
        *graph = NULL;
    }
    REFUSE_NULL(stream);
    instep_graph *captured = stream->capture;
    if (!captured || captured->stream != stream) {
        return FAIL(INSTEP_ERROR_ORDER, "instep_graph_begin was not called on this stream");
    }
    const instep_status status = end(captured);
    if (status != INSTEP_OK || !graph) {
        graph_free(captured);
        return graph ? status : INSTEP_OK;
    }
    graph_adopt(captured);
    *graph = captured;
    return INSTEP_OK;
}
