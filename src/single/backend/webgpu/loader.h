// wgpu-native, opened at run time, and the errors that it reports.
#pragma once

#include "base/library.h"

#include <wgpu.h>

// clang-format off
#define WGPU_FUNCTIONS(X)                                                                          \
    X(wgpuGetVersion) X(wgpuCreateInstance) X(wgpuInstanceEnumerateAdapters)                       \
    X(wgpuAdapterGetInfo) X(wgpuAdapterInfoFreeMembers) X(wgpuAdapterGetLimits)                    \
    X(wgpuAdapterHasFeature) X(wgpuAdapterRequestDevice) X(wgpuAdapterRelease)                     \
    X(wgpuDeviceGetQueue) X(wgpuDevicePoll) X(wgpuDeviceRelease)                                   \
    X(wgpuQueueWriteBuffer) X(wgpuQueueSubmit) X(wgpuQueueOnSubmittedWorkDone)                     \
    X(wgpuQueueGetTimestampPeriod) X(wgpuQueueRelease)                                             \
    X(wgpuDeviceCreateBuffer) X(wgpuBufferGetSize) X(wgpuBufferGetUsage) X(wgpuBufferMapAsync)     \
    X(wgpuBufferGetConstMappedRange) X(wgpuBufferUnmap) X(wgpuBufferRelease)                       \
    X(wgpuDeviceCreateQuerySet) X(wgpuQuerySetRelease)                                             \
    X(wgpuDeviceCreateShaderModule) X(wgpuShaderModuleRelease)                                     \
    X(wgpuDeviceCreateBindGroupLayout) X(wgpuBindGroupLayoutRelease)                               \
    X(wgpuDeviceCreateBindGroup) X(wgpuBindGroupRelease)                                           \
    X(wgpuDeviceCreatePipelineLayout) X(wgpuPipelineLayoutRelease)                                 \
    X(wgpuDeviceCreateComputePipeline) X(wgpuComputePipelineRelease)                               \
    X(wgpuDeviceCreateCommandEncoder) X(wgpuCommandEncoderCopyBufferToBuffer)                      \
    X(wgpuCommandEncoderResolveQuerySet) X(wgpuCommandEncoderBeginComputePass)                     \
    X(wgpuCommandEncoderFinish) X(wgpuCommandEncoderRelease) X(wgpuCommandBufferRelease)           \
    X(wgpuComputePassEncoderSetPipeline) X(wgpuComputePassEncoderSetBindGroup)                     \
    X(wgpuComputePassEncoderDispatchWorkgroups) X(wgpuComputePassEncoderEnd)                       \
    X(wgpuComputePassEncoderRelease)
// clang-format on

typedef struct wgpu_functions {
    WGPU_FUNCTIONS(LIBRARY_POINTER)
} wgpu_functions;

extern shared_library wgpu_library;
extern wgpu_functions wgpu;

// wgpu reports an error by a callback on the thread that caused it, and aborts if there is none.
// Every device is made with these.
void wgpu_set_callbacks(WGPUDeviceDescriptor *descriptor);

// Keeps the first error that this thread causes from now on. While it is idle, errors come from the
// caller's own use of the device, and are logged.
typedef enum wgpu_activity { WGPU_IDLE, WGPU_WORKING, WGPU_COMPILING } wgpu_activity;
void wgpu_listen(wgpu_activity activity);

// That error, which is then forgotten: INSTEP_ERROR_MEMORY, or INSTEP_ERROR_DEVICE for any other.
instep_status wgpu_take_error(void);

static inline WGPUStringView wgpu_string(const char *text)
{
    return (WGPUStringView){text, WGPU_STRLEN};
}

// WGPU_RELEASE(Buffer, buffer) does nothing if `buffer` is null, and leaves it so.
#define WGPU_RELEASE(kind, object)                                                                 \
    ((object) ? wgpu.wgpu##kind##Release(object) : (void)0, (object) = NULL)

// For "%.*s", with a string that wgpu made.
#define WGPU_TEXT(view) (int)(view).length, (view).data ? (view).data : ""
