// A graph once it is captured: its replays, its guests and its end.
#include "base/sized.h"
#include "single/runtime/cache/kernel_cache.h"
#include "single/runtime/graph/parts.h"
#include "single/runtime/profiler/spans.h"

#include <stdlib.h>

// ---- Guests

instep_status graph_add_guest(instep_graph *graph, const guest_hooks *hooks, void *self)
{
    const guest added = {hooks, self};
    const instep_status status =
        CAPTURE_APPEND(graph->guests, graph->guest_count, graph->guest_capacity, &added);
    if (status != INSTEP_OK) {
        hooks->leave(self);
    }
    return status;
}

instep_status graph_hold_kernel(instep_graph *graph, const kernel *launched)
{
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the items are pointers.
    TRY(CAPTURE_APPEND(graph->kernels, graph->kernel_count, graph->kernel_capacity, &launched));
    kernel_cache_hold_again(graph->root, launched);
    return INSTEP_OK;
}

instep_status graph_check_sees(const instep_stream *stream, const char *library)
{
    return stream->capture && !stream->backend->graphs
               ? FAIL(INSTEP_ERROR_UNSUPPORTED, "on the %s backend, %s cannot go into a graph",
                      instep_backend_name(stream->info.backend), library)
               : INSTEP_OK;
}

// ---- Replays

#define EACH_GUEST_WITH(graph, hook)                                                               \
    for (const guest *each = (graph)->guests; each != (graph)->guests + (graph)->guest_count;      \
         each++)                                                                                   \
        if (each->hooks->hook)

instep_status instep_graph_replay(instep_graph *graph)
{
    REFUSE_NULL(graph);
    TRY(device_check_running(graph->stream, __func__));
    EACH_GUEST_WITH(graph, check)
    {
        TRY(each->hooks->check(each->self));
    }
    EACH_GUEST_WITH(graph, prepare)
    {
        TRY(each->hooks->prepare(each->self));
    }
    TRY(device_count_launch(graph->stream));
    TRY(IN_SPAN(graph->stream, GRAPH_SPAN("graph"), KEEPER_CALL(graph, replay, graph->kept)));
    graph->info.replays++;
    // One guest's late error must not keep the others from finishing.
    instep_status last_error = INSTEP_OK;
    EACH_GUEST_WITH(graph, finish)
    {
        const instep_status status = each->hooks->finish(each->self);
        last_error = status == INSTEP_OK ? last_error : status;
    }
    return last_error;
}

instep_status instep_graph_get_info(const instep_graph *graph, instep_graph_info *info)
{
    REFUSE_NULL(graph);
    return SIZED_WRITE(instep_graph_info, &graph->info, info);
}

// ---- Life

void graph_free(instep_graph *graph)
{
    if (graph->kept) {
        device_enter(graph->root);
        graph->keeper->discard(graph->kept);
        device_leave(graph->root);
    }
    for (int64_t i = 0; i < graph->guest_count; i++) {
        graph->guests[i].hooks->leave(graph->guests[i].self);
    }
    for (int64_t i = 0; i < graph->member_count; i++) {
        lease_close(graph->members[i].memory);
    }
    for (int64_t i = 0; i < graph->kernel_count; i++) {
        kernel_cache_release(graph->root, graph->kernels[i]);
    }
    free(graph->kernels);
    free(graph->guests);
    free(graph->members);
    free(graph->events);
    free(graph);
}

void instep_graph_destroy(instep_graph *graph)
{
    if (!graph) {
        return;
    }
    device_remove_dependent(graph->root, &graph->dependent);
    graph->stream->graph_count--;
    // Freeing anything on a device that is stuck would get stuck too.
    if (device_settle(graph->root)) {
        graph_free(graph);
    }
}

static void destroy(device_dependent *dependent)
{
    instep_graph_destroy((instep_graph *)dependent);
}

void graph_adopt(instep_graph *graph)
{
    graph->dependent.destroy = destroy;
    device_add_dependent(graph->root, &graph->dependent);
    graph->stream->graph_count++;
}

void graph_destroy_all(instep_device *device)
{
    if (device->capturing) {
        instep_graph_end(device->capturing->stream, NULL);
    }
    for (device_dependent *each = LIST_FIRST(&device->dependents), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->destroy == destroy) {
            destroy(each);
        }
    }
}
