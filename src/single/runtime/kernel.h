// Building and launching the code under kernels/.
#pragma once

#include "single/runtime/device.h"

typedef struct kernel kernel;

typedef struct kernel_request {
    const char *file;           // Under kernels/. CUDA and OpenCL both compile it.
    const char *entry;          // The KERNEL in it.
    int threads;                // In a group. The text sees it as THREADS.
    char defines[128];          // As in "SOURCE=BF16 ROWS=4".
    const char *insert;         // The text that "#include INSERT" stands for. May be null.
    host_function *const *host; // The CPU's twin: see host_kernel.h.
} kernel_request;

// Builds the kernel, unless the device has it already. It lasts as long as the device.
instep_status kernel_get(instep_device *device, const kernel_request *request,
                         const kernel **result);

// Queues `groups` groups of threads; none is fine.
instep_status kernel_launch(instep_device *device, const kernel *launched, int64_t groups,
                            const kernel_arguments *arguments);

// As much of `memory`, from `skipped` bytes on, as one launch can reach.
static inline instep_memory kernel_reach(const instep_device *device, instep_memory memory,
                                         int64_t skipped)
{
    const int64_t most = device->root->largest_binding;
    const int64_t left = memory.bytes - skipped;
    return memory_part(memory, skipped, most > 0 && most < left ? most : left);
}

// For an array of memories and a struct.
#define KERNEL_ARGUMENTS(memories, parameters) KERNEL_ARGUMENTS_MOVING(memories, parameters, 0)
#define KERNEL_ARGUMENTS_MOVING(memories, parameters, bytes)                                       \
    (&(kernel_arguments){memories, (int)(sizeof(memories) / sizeof(instep_memory)), &(parameters), \
                         sizeof(parameters), bytes})

// How `defines` names a type: "FP32", "BF16" and so on. See kernels/types.h.
const char *kernel_type_name(instep_dtype dtype);

// The text that the device's compiler gets. Free it.
instep_status kernel_text(const kernel_request *request, char **text);

// The same for a backend that `compiles_wgsl`: see kernels/prelude/webgpu.wgsl. Unless `source` is
// given, it is request->file with the ending .wgsl. THREADS and each define become a `const`. Each
// "#include" counts once, and only declarations can be included or inserted.
instep_status wgsl_text(const kernel_request *request, const char *source, char **text);

void kernel_discard_all(instep_device *device);
