#include "single/backend/webgpu/adapters.h"

#include "base/arithmetic.h"
#include "base/signals.h"
#include "single/backend/webgpu/queue.h"
#include "single/backend/webgpu/vulkan_facts.h"

#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>

// Found once, as starting the drivers takes long.
static struct {
    int count;
    WGPUAdapter adapters[MAX_DEVICES];
    vulkan_facts facts[MAX_DEVICES]; // With the rest of each `info` filled in.
} offered;

// Takes the first of Vulkan's devices of this model that no adapter has taken.
static vulkan_facts take_facts(const WGPUAdapterInfo *adapter, vulkan_facts *all, int count)
{
    for (vulkan_facts *next = all; next < all + count; next++) {
        if (next->device && next->vendor == adapter->vendorID && next->model == adapter->deviceID) {
            const vulkan_facts taken = *next;
            next->device = NULL;
            return taken;
        }
    }
    return (vulkan_facts){0};
}

static vulkan_facts describe(WGPUAdapter adapter, vulkan_facts *all, int count)
{
    WGPUAdapterInfo given = {0};
    wgpu.wgpuAdapterGetInfo(adapter, &given);
    vulkan_facts facts = take_facts(&given, all, count);
    facts.info.is_gpu = given.adapterType != WGPUAdapterType_CPU;
    FORMAT_TEXT(facts.info.name, "%.*s", WGPU_TEXT(given.device));
    wgpu.wgpuAdapterInfoFreeMembers(given);
    return facts;
}

static void keep_best_kind(const WGPUAdapter *adapters, int count)
{
    vulkan_facts all[MAX_DEVICES];
    const int described = vulkan_describe_devices(all);
    int32_t has_gpu = false;
    for (int i = 0; i < count; i++) {
        offered.facts[i] = describe(adapters[i], all, described);
        has_gpu = has_gpu || offered.facts[i].info.is_gpu;
    }
    for (int i = 0; i < count; i++) {
        if (offered.facts[i].info.is_gpu == has_gpu) {
            offered.adapters[offered.count] = adapters[i];
            offered.facts[offered.count++] = offered.facts[i];
        } else {
            wgpu.wgpuAdapterRelease(adapters[i]);
        }
    }
}

static void find_adapters(void)
{
    // Left to itself, wgpu falls back to OpenGL, and takes its flags from the environment.
    const WGPUInstanceExtras extras = {
        .chain.sType = (WGPUSType)WGPUSType_InstanceExtras,
        .backends = WGPUInstanceBackend_Vulkan | WGPUInstanceBackend_Metal,
        .flags = WGPUInstanceFlag_DiscardHalLabels,
    };
    static WGPUInstance instance;
    instance = wgpu.wgpuCreateInstance(&(WGPUInstanceDescriptor){.nextInChain = &extras.chain});
    const size_t count = instance ? wgpu.wgpuInstanceEnumerateAdapters(instance, NULL, NULL) : 0;
    WGPUAdapter *adapters = count > 0 ? (WGPUAdapter *)calloc(count, sizeof(WGPUAdapter)) : NULL;
    if (adapters) {
        wgpu.wgpuInstanceEnumerateAdapters(instance, NULL, adapters);
        keep_best_kind(adapters, (int)smaller((int64_t)count, MAX_DEVICES));
    }
    free((void *)adapters);
}

// Mesa adds a layer to Vulkan that puts the screen's GPU first. It calls the display server for
// that, prints an error if there is none, and could order two instances' devices differently.
static void start_drivers(void)
{
    static const char without_layer[] = "NODEVICE_SELECT";
    const bool is_ours = !getenv(without_layer) && setenv(without_layer, "1", false) == 0;
    signal_handlers handlers;
    signals_save(&handlers);
    find_adapters();
    signals_restore(&handlers);
    if (is_ours) {
        unsetenv(without_layer);
    }
}

instep_status webgpu_list_adapters(device_list *list)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    TRY(library_load(&wgpu_library));
    pthread_once(&once, start_drivers);
    if (offered.count == 0) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE,
                    "wgpu finds no Vulkan or Metal device. Install the GPU's Vulkan driver, or "
                    "mesa-vulkan-drivers to run in software");
    }
    for (list->count = 0; list->count < offered.count; list->count++) {
        list->devices[list->count] = offered.facts[list->count].info;
    }
    return INSTEP_OK;
}

WGPUAdapter webgpu_adapter(int index)
{
    return offered.adapters[index];
}

WGPULimits webgpu_limits(int index)
{
    WGPULimits limits = {0};
    wgpu.wgpuAdapterGetLimits(webgpu_adapter(index), &limits);
    // On NVIDIA's GPUs wgpu offers buffers far larger than the driver will allocate.
    const uint64_t allowed = offered.facts[index].largest_allocation;
    if (allowed > 0 && allowed < limits.maxBufferSize) {
        limits.maxBufferSize = allowed;
    }
    return limits;
}

static int64_t binding_alignment(const WGPULimits *limits)
{
    return larger(limits->minStorageBufferOffsetAlignment, BUFFER_PADDING);
}

// Kernels count bytes in 32 bits, and a binding may start before its memory.
static int64_t largest_binding(const WGPULimits *limits)
{
    const int64_t reach = smaller((int64_t)limits->maxStorageBufferBindingSize, INT32_MAX);
    return (reach / binding_alignment(limits) - 1) * binding_alignment(limits);
}

static bool shares_host_memory(int index)
{
    WGPUAdapterInfo given = {0};
    wgpu.wgpuAdapterGetInfo(webgpu_adapter(index), &given);
    const WGPUAdapterType type = given.adapterType;
    wgpu.wgpuAdapterInfoFreeMembers(given);
    return type == WGPUAdapterType_IntegratedGPU || type == WGPUAdapterType_CPU;
}

instep_status webgpu_describe(const instep_device_info *info, const instep_device *opened,
                              instep_device_capabilities *capabilities)
{
    (void)opened;
    WGPUAdapter adapter = webgpu_adapter(info->index);
    const WGPULimits limits = webgpu_limits(info->index);
    capabilities->largest_allocation = largest_buffer(&limits);
    capabilities->largest_binding = largest_binding(&limits);
    capabilities->group_threads =
        smaller(limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX);
    capabilities->shared_memory_bytes = limits.maxComputeWorkgroupStorageSize;
    if (shares_host_memory(info->index)) {
        capabilities->features |= INSTEP_FEATURE_UNIFIED_MEMORY;
    }
    if (wgpu.wgpuAdapterHasFeature(adapter, WGPUFeatureName_TimestampQuery)) {
        capabilities->features |= INSTEP_FEATURE_DEVICE_CLOCK;
    }
    return INSTEP_OK;
}

void webgpu_fill_in(instep_device *device)
{
    const WGPULimits limits = webgpu_limits(device->info.index);
    device->binding_alignment = binding_alignment(&limits);
    device->largest_binding = largest_binding(&limits);
    WGPUAdapterInfo given = {0};
    wgpu.wgpuAdapterGetInfo(webgpu_adapter(device->info.index), &given);
    FORMAT_TEXT(device->toolchain, "wgpu-native %s; driver %.*s %.*s", wgpu_library.version,
                WGPU_TEXT(given.vendor), WGPU_TEXT(given.description));
    wgpu.wgpuAdapterInfoFreeMembers(given);
}

int64_t webgpu_adapter_free_bytes(int index)
{
    void *device = offered.facts[index].device;
    return device ? vulkan_free_bytes(device) : -1;
}

instep_status webgpu_check_room(int index, int64_t bytes)
{
    const int64_t left = shares_host_memory(index) ? -1 : webgpu_adapter_free_bytes(index);
    return left >= 0 && bytes > left
               ? FAIL(INSTEP_ERROR_MEMORY, "the driver has %" PRId64 " bytes left", left)
               : INSTEP_OK;
}

static bool has_gpu_file(void)
{
#ifdef __linux__
    glob_t found;
    const bool any = glob("/dev/{dri/renderD*,nvidiactl,dxg}", GLOB_BRACE, NULL, &found) == 0;
    globfree(&found);
    return any;
#else
    return true;
#endif
}

const char *webgpu_objection(void)
{
    // A job that was given no GPU must not take one through Vulkan.
    static const struct {
        const char *variable;
        const char *objection;
    } masks[] = {
        {"CUDA_VISIBLE_DEVICES", "would not obey CUDA_VISIBLE_DEVICES"},
        {"ROCR_VISIBLE_DEVICES", "would not obey ROCR_VISIBLE_DEVICES"},
        {"HIP_VISIBLE_DEVICES", "would not obey HIP_VISIBLE_DEVICES"},
    };
    for (int i = 0; i < COUNT_OF(masks); i++) {
        if (getenv(masks[i].variable)) {
            return masks[i].objection;
        }
    }
    return has_gpu_file() ? NULL : "sees no GPU";
}
