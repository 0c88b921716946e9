#include "shard/forecast/paper_device.h"

#include "base/arithmetic.h"

#include <sys/mman.h>

#define UNUSED __attribute__((unused))

// Handles start above any address of the caller's, so that no range of theirs overlaps ours.
#define FIRST_HANDLE ((int64_t)1 << 60)

enum { HANDLE_ALIGNMENT = 4096 };

static instep_status paper_open(UNUSED instep_device *device, UNUSED void *stream)
{
    return INSTEP_OK;
}

static void paper_close(UNUSED instep_device *device)
{
}

// device->native is the first address that is not taken.
static instep_status paper_allocate(instep_device *device, int64_t bytes, void **handle)
{
    const int64_t start = device->native ? (int64_t)(uintptr_t)device->native : FIRST_HANDLE;
    if (bytes > 2 * FIRST_HANDLE - start) {
        return FAIL(INSTEP_ERROR_MEMORY, "no device has so much memory");
    }
    *handle = (void *)(uintptr_t)start;
    device->native = (void *)(uintptr_t)(start + round_up(bytes, HANDLE_ALIGNMENT));
    return INSTEP_OK;
}

static void paper_release(UNUSED instep_device *device, UNUSED void *handle)
{
}

// Pages cost nothing until they are touched. The handle keeps the length.
static instep_status paper_pin(UNUSED instep_device *device, int64_t bytes, pinned_memory *pinned)
{
    void *data = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) {
        return FAIL(INSTEP_ERROR_MEMORY, "this process has too little address space to plan that");
    }
    *pinned = (pinned_memory){data, (void *)(uintptr_t)bytes};
    return INSTEP_OK;
}

static void paper_unpin(UNUSED instep_device *device, pinned_memory pinned)
{
    munmap(pinned.data, (uintptr_t)pinned.handle);
}

static instep_status paper_upload(UNUSED instep_device *device, UNUSED const void *source,
                                  UNUSED instep_memory target)
{
    return INSTEP_OK;
}

static instep_status paper_download(UNUSED instep_device *device, UNUSED instep_memory source,
                                    UNUSED void *target)
{
    return INSTEP_OK;
}

static instep_status paper_copy(UNUSED instep_device *device, UNUSED instep_memory source,
                                UNUSED instep_memory target)
{
    return INSTEP_OK;
}

static instep_status paper_fill(UNUSED instep_device *device, UNUSED uint8_t value,
                                UNUSED instep_memory target)
{
    return INSTEP_OK;
}

static instep_status paper_launch(UNUSED instep_device *device, UNUSED const kernel_code *code,
                                  UNUSED void *built, UNUSED int64_t groups,
                                  UNUSED const kernel_arguments *arguments)
{
    return INSTEP_OK;
}

#define PASSING_FOR(backend)                                                                       \
    [backend] = {                                                                                  \
        .id = (backend),                                                                           \
        .flat_addresses = true,                                                                    \
        .compiles_wgsl = (backend) == INSTEP_BACKEND_WEBGPU || (backend) == INSTEP_BACKEND_METAL,  \
        .only_counts = true,                                                                       \
        .open = paper_open,                                                                        \
        .close = paper_close,                                                                      \
        .allocate = paper_allocate,                                                                \
        .release = paper_release,                                                                  \
        .pin = paper_pin,                                                                          \
        .unpin = paper_unpin,                                                                      \
        .upload = paper_upload,                                                                    \
        .download = paper_download,                                                                \
        .copy = paper_copy,                                                                        \
        .fill = paper_fill,                                                                        \
        .launch = paper_launch,                                                                    \
    }

static const backend_table tables[] = {
    PASSING_FOR(INSTEP_BACKEND_CUDA),   PASSING_FOR(INSTEP_BACKEND_OPENCL),
    PASSING_FOR(INSTEP_BACKEND_WEBGPU), PASSING_FOR(INSTEP_BACKEND_METAL),
    PASSING_FOR(INSTEP_BACKEND_CPU),
};

instep_status paper_device_open(instep_backend backend, instep_device **device)
{
    if ((unsigned)backend >= (unsigned)COUNT_OF(tables) || !tables[backend].only_counts) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%d is not an instep_backend", (int)backend);
    }
    const instep_device_info info = {
        .backend = backend,
        .is_gpu = backend != INSTEP_BACKEND_CPU,
        .compute_units = 1,
        .memory_bytes = INT64_MAX,
        .name = "the planned device",
    };
    return device_open(&tables[backend], &info, NULL, device);
}
