// What is behind `native`, in a device of the WebGPU backend.
#pragma once

#include "single/backend/webgpu/launch.h"

#include <pthread.h>

typedef struct webgpu_device {
    pthread_mutex_t lock; // Streams on several threads share the queue.
    webgpu_queue queue;
    webgpu_launcher launcher;
    webgpu_kernel *mover; // For the copies that WebGPU refuses, or is slow at.
} webgpu_device;
