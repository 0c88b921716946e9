// A graph, as the files of this folder see it.
#pragma once

#include "single/runtime/graph/graph.h"
#include "single/runtime/memory/pool.h"

typedef struct guest {
    const guest_hooks *hooks;
    void *self;
} guest;

typedef struct member {
    instep_stream *stream; // Only while it captures.
    lease *memory;
} member;

struct instep_graph {
    device_dependent dependent;
    instep_device *root;
    instep_stream *stream; // Where it is captured and replayed.
    const graph_table *keeper;
    void *kept; // The keeper's own.
    instep_graph_info info;

    guest *guests;
    int64_t guest_count;
    int64_t guest_capacity;

    const kernel **kernels;
    int64_t kernel_count;
    int64_t kernel_capacity;

    member *members; // The first is `stream`.
    int64_t member_count;
    int64_t member_capacity;

    void **events; // Those recorded in the capture.
    int64_t event_count;
    int64_t event_capacity;
};

#define KEEPER_CALL(graph, slot, ...)                                                              \
    (device_enter((graph)->stream),                                                                \
     device_leave_with((graph)->stream, (graph)->keeper->slot((graph)->stream, __VA_ARGS__)))

// Adds `*item` to a list of the capture's, whose streams may be on different threads.
#define CAPTURE_APPEND(items, count, capacity, item)                                               \
    capture_append(&(items), &(count), &(capacity), item, sizeof *(items))

instep_status capture_append(void *items_address, int64_t *count, int64_t *capacity,
                             const void *item, size_t item_size);

// Makes a captured graph the caller's, until it or its device is destroyed.
void graph_adopt(instep_graph *graph);

// For one that is not being captured or replayed.
void graph_free(instep_graph *graph);
