// NVIDIA's management library, which tells of a GPU without making a context on it.
#pragma once

#include <instep/device.h>

// Whichever backend lists the GPU. -1 if there is no such library, or if it does not know the GPU.
int64_t nvml_free_bytes(const instep_device_info *device);
