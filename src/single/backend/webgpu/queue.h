// A WebGPU device has one queue, which all of its streams share. A submission costs far more than a
// command, so commands are gathered in batches. One thread at a time may make these calls.
#pragma once

#include "single/backend/backend.h"
#include "single/backend/webgpu/loader.h"

enum {
    WORD_BYTES = 4,      // WebGPU copies whole words only.
    BUFFER_PADDING = 16, // Kernels may load a buffer as vec4u.
    BATCHES = 8,         // The host waits when it is that far ahead.
    BATCH_COMMANDS = 128,
    BATCH_TRANSFER_BYTES = 4 << 20, // In each direction.
    BATCH_NOTE_BYTES = 64 << 10,
    LONGEST_NOTE = 4096,
};

// Bytes that go from a batch's tray to the host when the batch is done.
typedef struct delivery {
    int64_t place;
    int64_t bytes;
    void *target;
} delivery;

typedef struct webgpu_batch {
    WGPUBuffer tray; // The host cannot read a buffer that kernels use, so downloads land here.
    int64_t tray_bytes;
    int delivery_count;
    delivery deliveries[BATCH_COMMANDS];
    // wgpu's callbacks set these, on whichever thread polls the device.
    atomic_int callbacks_due;
    atomic_bool has_failed;
} webgpu_batch;

typedef struct webgpu_queue {
    WGPUDevice device;
    WGPUQueue queue;
    WGPULimits limits;
    bool is_gpu;
    failure failure; // After one, nothing more is submitted: wgpu would abort.

    // Batches are numbered from 0. Number `submitted` is being gathered.
    int64_t retired;
    int64_t submitted;
    webgpu_batch batches[BATCHES];

    // What that batch has so far.
    WGPUCommandEncoder encoder;
    WGPUComputePassEncoder pass;
    int commands;
    int stamps;
    int64_t note_bytes;
    unsigned char notes[BATCH_NOTE_BYTES]; // Its launches' parameters.

    // These are filled in the queue's order, so every batch uses the same.
    WGPUBuffer inbox; // Uploads pass through it, as wgpu writes before a batch and not within it.
    int64_t inbox_bytes;
    WGPUBuffer note_buffer;
    WGPUQuerySet clock; // Null if the device has no timestamps.
    WGPUBuffer ticks;
} webgpu_queue;

// Closing also clears up after an opening that failed.
instep_status queue_open(webgpu_queue *self, WGPUAdapter adapter, WGPULimits limits, bool is_gpu);
void queue_close(webgpu_queue *self);

static inline int64_t largest_buffer(const WGPULimits *limits)
{
    return (int64_t)(limits->maxBufferSize & INT64_MAX) / BUFFER_PADDING * BUFFER_PADDING;
}

#define MEMORY_USAGE (WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst)
instep_status queue_new_buffer(webgpu_queue *self, WGPUBufferUsage usage, int64_t bytes,
                               WGPUBuffer *buffer);

// What a command needs in its batch.
typedef struct command_needs {
    int64_t tray_bytes;
    int64_t note_bytes;
} command_needs;

// Before each command. Starts a batch, unless the present one has the room.
instep_status queue_admit(webgpu_queue *self, command_needs needs);

// For an admitted dispatch: the pass, and a place among the notes for its parameters.
WGPUComputePassEncoder queue_pass(webgpu_queue *self);
uint32_t queue_add_note(webgpu_queue *self, const void *note, size_t bytes);

// Whole words, between two buffers.
instep_status queue_copy(webgpu_queue *self, instep_memory source, instep_memory target);

// Each takes up to LARGEST_TRANSFER bytes. The first puts them in the inbox, from where they must
// be copied before it is called again.
enum { LARGEST_TRANSFER = BATCH_TRANSFER_BYTES - 4096 };
instep_status queue_post(webgpu_queue *self, const void *source, int64_t bytes,
                         instep_memory *posted);
instep_status queue_download(webgpu_queue *self, instep_memory source, void *target);

// The device's clock, as a download of one uint64_t.
instep_status queue_read_clock(webgpu_queue *self, void *ticks);

// Drops the downloads to `target` that are under way.
void queue_cancel(webgpu_queue *self, const void *target);

instep_status queue_submit(webgpu_queue *self);

// Hands over the downloads of the batches that are done, and counts them as retired.
instep_status queue_poll(webgpu_queue *self);

// Between two polls.
void queue_pause(const webgpu_queue *self, double seconds_waited);

// Submits, and waits until all is retired.
instep_status queue_drain(webgpu_queue *self);
