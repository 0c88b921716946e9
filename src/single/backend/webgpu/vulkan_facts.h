// What WebGPU does not say about an adapter, asked of Vulkan.
#pragma once

#include "single/backend/backend.h"

typedef struct vulkan_facts {
    uint32_t vendor; // As on the PCI bus.
    uint32_t model;
    instep_device_info info; // Only the UUID, the PCI address, the memory and the compute units.
} vulkan_facts;

// In Vulkan's order, which is also wgpu's. Returns how many; 0 if there is no Vulkan.
int vulkan_describe_devices(vulkan_facts facts[MAX_DEVICES]);
