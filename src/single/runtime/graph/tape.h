// Graphs for a backend that has none: a list of the calls that queue work. Those of all streams go
// into one list, as the order in which the host made them is one in which they may run.
#pragma once

#include "single/runtime/device.h"

extern const graph_table tape_graphs;

// As DEVICE_CALL, for the slots that queue work.
#define DEVICE_QUEUE(device, slot, ...)                                                            \
    ((device)->capture && !(device)->backend->graphs ? tape_##slot(device, __VA_ARGS__)            \
                                                     : DEVICE_CALL(device, slot, __VA_ARGS__))

instep_status tape_upload(instep_stream *stream, const void *source, instep_memory target);
instep_status tape_download(instep_stream *stream, instep_memory source, void *target);
instep_status tape_copy(instep_stream *stream, instep_memory source, instep_memory target);
instep_status tape_fill(instep_stream *stream, uint8_t value, instep_memory target);

// `code` and `built` must last as long as the graph.
instep_status tape_launch(instep_stream *stream, const kernel_code *code, void *built,
                          int64_t groups, const kernel_arguments *arguments);
