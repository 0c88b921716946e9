// A rank's device, and its memory. All work that is queued on a device runs in order, as on one
// stream.
#ifndef INSTEP_DEVICE_H
#define INSTEP_DEVICE_H

#include <instep/tensor.h>

typedef struct instep_device instep_device;

// A queue of work on a device. A device is its own first stream, and any call that takes one takes
// the other. <instep/stream.h> makes more.
typedef instep_device instep_stream;

typedef enum instep_backend {
    INSTEP_BACKEND_AUTO = 0, // The first of CUDA, OpenCL and WebGPU that has a GPU, else the CPU.
    INSTEP_BACKEND_CUDA = 1,
    INSTEP_BACKEND_OPENCL = 2,
    INSTEP_BACKEND_CPU = 3,
    INSTEP_BACKEND_WEBGPU = 4, // Through wgpu-native: see docs/webgpu.md.
    INSTEP_BACKEND_METAL = 5,  // WebGPU on its Metal adapters. Only on macOS.
} instep_backend;

typedef struct instep_device_info {
    uint64_t size;
    instep_backend backend;
    int32_t index;         // Among the backend's devices that this process sees.
    int32_t is_gpu;        // 0 for the CPU, also when OpenCL drives it.
    int32_t compute_units; // On the CPU backend, the threads that it uses.
    int64_t memory_bytes;
    char name[128];
    char uuid[48];        // Empty if the driver gives none.
    char pci_address[16]; // As in "0000:34:00.0". Empty if the driver gives none.
} instep_device_info;

// Counts since the device was opened. They cover instep's own memory and instep_device_allocate().
typedef struct instep_device_statistics {
    uint64_t size;
    int64_t bytes_held;
    int64_t peak_bytes_held;
    int64_t allocations;
    int64_t kernels_built;
    int64_t launches; // Kernels, copies and fills.
} instep_device_statistics;

// "auto", "cuda", "opencl", "cpu", "webgpu" or "metal".
INSTEP_API const char *instep_backend_name(instep_backend backend);

// How many devices this process sees through `backend`. If it sees none, the status is
// INSTEP_ERROR_UNAVAILABLE and the message has the reason. Needs no world, and starts no MPI.
INSTEP_API instep_status instep_backend_count_devices(instep_backend backend, int32_t *count);

// Describes one of them.
INSTEP_API instep_status instep_backend_get_device(instep_backend backend, int32_t index,
                                                   instep_device_info *info);

INSTEP_API instep_status instep_device_get_info(const instep_device *device,
                                                instep_device_info *info);

INSTEP_API instep_status instep_device_get_statistics(const instep_device *device,
                                                      instep_device_statistics *statistics);

// Uninitialised memory, which lasts until it is freed or its world is destroyed.
INSTEP_API instep_status instep_device_allocate(instep_device *device, int64_t bytes,
                                                instep_memory *memory);

// Frees what instep_device_allocate() gave, once queued work is done with it. Blocks.
// Memory with a null handle is ignored.
INSTEP_API instep_status instep_device_free(instep_device *device, instep_memory memory);

// Copies `target.bytes` from the host. Blocks.
INSTEP_API instep_status instep_device_write(instep_device *device, const void *source,
                                             instep_memory target);

// Copies `source.bytes` to the host. Blocks.
INSTEP_API instep_status instep_device_read(instep_device *device, instep_memory source,
                                            void *target);

// Copies between two ranges of equal size that do not overlap.
INSTEP_API instep_status instep_device_copy(instep_device *device, instep_memory source,
                                            instep_memory target);

// Sets every byte to `value`.
INSTEP_API instep_status instep_device_fill(instep_device *device, uint8_t value,
                                            instep_memory target);

// Blocks until all queued work is done.
INSTEP_API instep_status instep_device_synchronize(instep_device *device);

#endif
