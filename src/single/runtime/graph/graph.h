// What the rest of the library must tell a graph that is being captured.
#pragma once

#include "single/runtime/kernel.h"

#include <instep/graph.h>

// Something with a life on the host that a graph's work belongs to. Only `leave` is needed.
typedef struct guest_hooks {
    // The captured work has not run. A failure throws the graph away.
    instep_status (*end_capture)(void *self);
    // Around each replay. All guests are asked before any prepares.
    instep_status (*check)(void *self);
    instep_status (*prepare)(void *self);
    instep_status (*finish)(void *self);
    // No replay is under way, and none will come.
    void (*leave)(void *self);
} guest_hooks;

// `self` leaves at once if this fails.
instep_status graph_add_guest(instep_graph *graph, const guest_hooks *hooks, void *self);

// Keeps a kernel from eviction for as long as the graph lasts.
instep_status graph_hold_kernel(instep_graph *graph, const kernel *launched);

// Also ends a capture. NCCL, for one, cannot be shut down while a graph holds its work.
void graph_destroy_all(instep_device *device);

// Fails if `stream` is capturing for a backend without graphs of its own. Those see only what goes
// through the backend's table, and not the work of `library`.
instep_status graph_check_sees(const instep_stream *stream, const char *library);

// ---- Events, while any stream of the device captures. One that is recorded in the capture is a
// place in the graph, which only the graph's own work can wait for.

instep_status capture_record(instep_stream *stream, void **event);
instep_status capture_follow(instep_stream *stream, void *event);
bool capture_has_event(const instep_device *device, void *event);
instep_status capture_check_reachable(instep_device *device, void *event);
void capture_forget(instep_device *device, void *event);
