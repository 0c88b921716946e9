// A device's built kernels, the library's and users' alike. One is taken from memory, or else from
// disk, or else compiled. Any thread may call these, with any of the device's streams.
#pragma once

#include "single/runtime/cache/store.h"
#include "single/runtime/kernel.h"

enum { KERNEL_NAME_CAPACITY = 64 };

struct kernel {
    kernel_code code; // Without its text.
    void *built;

    // The rest is the cache's.
    char entry[KERNEL_NAME_CAPACITY];
    store_key key;
    int64_t holders;
    kernel *next;
};

// For a root that is being opened or closed.
instep_status kernel_cache_open(instep_device *root);
void kernel_cache_close(instep_device *root);

// The caller holds the result, and it is not evicted, until it is released. `name` becomes the
// result's `entry`, for messages and the profiler.
instep_status kernel_cache_acquire(instep_device *device, const char *name, const kernel_code *code,
                                   const kernel **result);
void kernel_cache_hold_again(instep_device *device, const kernel *held);
void kernel_cache_release(instep_device *device, const kernel *released);

// For a look-up that was answered without the cache, by one who holds the kernel.
void kernel_cache_count_hit(instep_device *device);

// How many kernels have been put into memory.
int64_t kernel_cache_built(const instep_device *device);

// The device's folder, and a key that stands for its model, driver and compiler, to add to.
disk_store *device_store(const instep_device *device);
store_key device_store_key(const instep_device *device);
