#include "single/backend/webgpu/adapters.h"

#include "base/arithmetic.h"
#include "base/signals.h"
#include "single/backend/webgpu/vulkan_facts.h"

#include <glob.h>
#include <stdlib.h>

// Found once, as starting the drivers takes long.
static struct {
    int count;
    WGPUAdapter adapters[MAX_DEVICES];
    instep_device_info devices[MAX_DEVICES];
} offered;

// Takes the first of Vulkan's devices of this model that no adapter has taken.
static instep_device_info take_facts(const WGPUAdapterInfo *adapter, vulkan_facts *facts, int count)
{
    for (int i = 0; i < count; i++) {
        if (facts[i].vendor == adapter->vendorID && facts[i].model == adapter->deviceID) {
            facts[i].vendor = facts[i].model = UINT32_MAX;
            return facts[i].info;
        }
    }
    return (instep_device_info){0};
}

static instep_device_info describe(WGPUAdapter adapter, vulkan_facts *facts, int count)
{
    WGPUAdapterInfo given = {0};
    wgpu.wgpuAdapterGetInfo(adapter, &given);
    instep_device_info info = take_facts(&given, facts, count);
    info.is_gpu = given.adapterType != WGPUAdapterType_CPU;
    FORMAT_TEXT(info.name, "%.*s", WGPU_TEXT(given.device));
    wgpu.wgpuAdapterInfoFreeMembers(given);
    return info;
}

static void keep_best_kind(const WGPUAdapter *adapters, int count)
{
    static vulkan_facts facts[MAX_DEVICES];
    static instep_device_info devices[MAX_DEVICES];
    const int described = vulkan_describe_devices(facts);
    int32_t has_gpu = false;
    for (int i = 0; i < count; i++) {
        devices[i] = describe(adapters[i], facts, described);
        has_gpu = has_gpu || devices[i].is_gpu;
    }
    for (int i = 0; i < count; i++) {
        if (devices[i].is_gpu == has_gpu) {
            offered.adapters[offered.count] = adapters[i];
            offered.devices[offered.count++] = devices[i];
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
    signal_handlers handlers;
    signals_save(&handlers);
    static WGPUInstance instance;
    instance = wgpu.wgpuCreateInstance(&(WGPUInstanceDescriptor){.nextInChain = &extras.chain});
    const size_t count = instance ? wgpu.wgpuInstanceEnumerateAdapters(instance, NULL, NULL) : 0;
    WGPUAdapter *adapters = count > 0 ? (WGPUAdapter *)calloc(count, sizeof(WGPUAdapter)) : NULL;
    if (adapters) {
        wgpu.wgpuInstanceEnumerateAdapters(instance, NULL, adapters);
        keep_best_kind(adapters, (int)smaller((int64_t)count, MAX_DEVICES));
    }
    free((void *)adapters);
    signals_restore(&handlers);
}

instep_status webgpu_list_adapters(device_list *list)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    TRY(library_load(&wgpu_library));
    pthread_once(&once, find_adapters);
    if (offered.count == 0) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE,
                    "wgpu finds no Vulkan or Metal device. Install the GPU's Vulkan driver, or "
                    "mesa-vulkan-drivers to run in software");
    }
    for (list->count = 0; list->count < offered.count; list->count++) {
        list->devices[list->count] = offered.devices[list->count];
    }
    return INSTEP_OK;
}

WGPUAdapter webgpu_adapter(int index)
{
    return offered.adapters[index];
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
