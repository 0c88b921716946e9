// The devices that WebGPU offers: Metal's on macOS, and Vulkan's elsewhere.
#pragma once

#include "single/backend/backend.h"
#include "single/backend/webgpu/loader.h"

// The GPUs; or, if there is none, what runs in software.
instep_status webgpu_list_adapters(device_list *list);

// One of those. It lasts as long as the process.
WGPUAdapter webgpu_adapter(int index);
WGPULimits webgpu_limits(int index);

// The backend table's `describe`.
instep_status webgpu_describe(const instep_device_info *info, const instep_device *opened,
                              instep_device_capabilities *capabilities);

// Fills in device->binding_alignment, device->largest_binding and device->toolchain.
void webgpu_fill_in(instep_device *device);

// -1 if its driver does not say.
int64_t webgpu_adapter_free_bytes(int index);

// Refuses more than a GPU with memory of its own has left. wgpu would take the host's instead, and
// say nothing.
instep_status webgpu_check_room(int index, int64_t bytes);

// The backend table's `objection`.
const char *webgpu_objection(void);
