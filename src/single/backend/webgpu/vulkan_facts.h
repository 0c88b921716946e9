// What WebGPU does not say about an adapter, asked of Vulkan.
#pragma once

#include "single/backend/backend.h"

typedef struct vulkan_facts {
    void *device;    // A VkPhysicalDevice.
    uint32_t vendor; // As on the PCI bus.
    uint32_t model;
    uint64_t largest_allocation; // 0 if it is not known.
    instep_device_info info; // Only the UUID, the PCI address, the memory and the compute units.
} vulkan_facts;

// In Vulkan's order, which is also wgpu's. Returns how many; 0 if there is no Vulkan.
int vulkan_describe_devices(vulkan_facts facts[MAX_DEVICES]);

// What this process may still take of `info.memory_bytes`; -1 if the driver does not say.
int64_t vulkan_free_bytes(void *device);
