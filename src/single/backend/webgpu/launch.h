// Building and launching WGSL, as kernels/prelude/webgpu.wgsl describes it.
#pragma once

#include "single/backend/webgpu/queue.h"

// What all the kernels of a device share.
typedef struct webgpu_launcher {
    webgpu_queue *queue;
    WGPUBindGroupLayout note_layout;
    WGPUBindGroup notes;
    WGPUBindGroupLayout one_buffer;
    WGPUBuffer nowhere; // Stands in for absent memories.
} webgpu_launcher;

typedef struct webgpu_kernel webgpu_kernel;

// Closing also clears up after an opening that failed, and discarding after a build.
instep_status launcher_open(webgpu_launcher *self, webgpu_queue *queue);
void launcher_close(webgpu_launcher *self);

// Makes wgpu report an error if the buffer has been destroyed. For a copy it would say nothing.
void launcher_touch(const webgpu_launcher *self, WGPUBuffer buffer);

// Uses nothing that changes, so other threads may go on queueing.
instep_status launcher_build(const webgpu_launcher *self, const kernel_code *code,
                             webgpu_kernel **built);
void launcher_discard(webgpu_kernel *built);

instep_status launcher_launch(const webgpu_launcher *self, const instep_device *root,
                              const webgpu_kernel *launched, int64_t groups,
                              const kernel_arguments *arguments);
