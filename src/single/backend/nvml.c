#include "single/backend/nvml.h"

#include "base/library.h"

#include <string.h>

// The library comes with the driver, but its header does not. These return 0 for success.
typedef struct nvml_memory {
    unsigned long long total;
    unsigned long long free;
    unsigned long long used;
} nvml_memory;

static struct {
    int (*nvmlInit_v2)(void);
    int (*nvmlShutdown)(void);
    int (*nvmlDeviceGetHandleByUUID)(const char *uuid, void **handle);
    int (*nvmlDeviceGetMemoryInfo)(void *handle, nvml_memory *memory);
} nvml;

#define FUNCTIONS(X)                                                                               \
    X(nvmlInit_v2) X(nvmlShutdown) X(nvmlDeviceGetHandleByUUID) X(nvmlDeviceGetMemoryInfo)
#define SYMBOL(name) LIBRARY_SYMBOL(nvml, name)
static const library_symbol symbols[] = {FUNCTIONS(SYMBOL){0}};

static shared_library library = {.name = "NVML", .file = "libnvidia-ml.so.1", .symbols = symbols};

// instep writes every UUID with "GPU", where NVML gives a slice's with "MIG".
static bool find(const instep_device_info *device, void **handle)
{
    char of_slice[sizeof device->uuid];
    FORMAT_TEXT(of_slice, "MIG%s", device->uuid + strlen("GPU"));
    return nvml.nvmlDeviceGetHandleByUUID(device->uuid, handle) == 0 ||
           nvml.nvmlDeviceGetHandleByUUID(of_slice, handle) == 0;
}

int64_t nvml_free_bytes(const instep_device_info *device)
{
    if (!device->uuid[0] || library_load(&library) != INSTEP_OK || nvml.nvmlInit_v2() != 0) {
        return -1;
    }
    void *handle = NULL;
    nvml_memory memory = {0};
    const bool is_known =
        find(device, &handle) && nvml.nvmlDeviceGetMemoryInfo(handle, &memory) == 0;
    nvml.nvmlShutdown(); // It counts its users.
    return is_known ? (int64_t)memory.free : -1;
}
