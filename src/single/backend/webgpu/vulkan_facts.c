// Vulkan's structs never change. The few that are needed are declared here, so that a build that
// lacks its headers can still tell two GPUs apart.
#include "single/backend/webgpu/vulkan_facts.h"

#include "base/arithmetic.h"
#include "base/library.h"

#include <stdlib.h>
#include <string.h>

// Values of VkStructureType.
enum {
    APPLICATION_INFO = 0,
    INSTANCE_CREATE_INFO = 1,
    PROPERTIES_2 = 1000059001,
    MEMORY_PROPERTIES_2 = 1000059006,
    ID_PROPERTIES = 1000071004,
    SM_BUILTINS_PROPERTIES_NV = 1000154001,
    MAINTENANCE_3_PROPERTIES = 1000168000,
    PCI_BUS_INFO_PROPERTIES_EXT = 1000212000,
    MEMORY_BUDGET_PROPERTIES_EXT = 1000237000,
};

enum { VULKAN_1_1 = 1 << 22 | 1 << 12, HEAP_IS_DEVICE_LOCAL = 1, TYPE_CPU = 4 };

typedef struct chain_link {
    int32_t type;
    void *next;
} chain_link;

typedef struct application_info {
    chain_link chain;
    const char *name;
    uint32_t version;
    const char *engine_name;
    uint32_t engine_version;
    uint32_t api_version;
} application_info;

typedef struct instance_create_info {
    chain_link chain;
    uint32_t flags;
    const application_info *application;
    uint32_t layer_count;
    const char *const *layers;
    uint32_t extension_count;
    const char *const *extensions;
} instance_create_info;

typedef struct device_properties {
    chain_link chain;
    uint32_t api_version;
    uint32_t driver_version;
    uint32_t vendor;
    uint32_t model;
    uint32_t type;
    unsigned char unused[804];
} device_properties;

typedef struct id_properties {
    chain_link chain;
    unsigned char uuid[16];
    unsigned char unused[32];
} id_properties;

typedef struct maintenance_properties {
    chain_link chain;
    uint32_t descriptors;
    uint64_t largest_allocation;
} maintenance_properties;

typedef struct pci_properties {
    chain_link chain;
    uint32_t domain;
    uint32_t bus;
    uint32_t device;
    uint32_t function;
} pci_properties;

typedef struct multiprocessor_properties {
    chain_link chain;
    uint32_t count;
    uint32_t warps_each;
} multiprocessor_properties;

typedef struct memory_properties {
    chain_link chain;
    uint32_t type_count;
    uint32_t types[32][2];
    uint32_t heap_count;
    struct {
        uint64_t bytes;
        uint32_t flags;
    } heaps[16];
} memory_properties;

typedef struct budget_properties {
    chain_link chain;
    uint64_t budgets[16];
    uint64_t usages[16];
} budget_properties;

typedef struct extension_properties {
    char name[256];
    uint32_t version;
} extension_properties;

static struct {
    int32_t (*vkCreateInstance)(const instance_create_info *info, const void *allocator,
                                void **instance);
    int32_t (*vkEnumeratePhysicalDevices)(void *instance, uint32_t *count, void **devices);
    int32_t (*vkEnumerateDeviceExtensionProperties)(void *device, const char *layer,
                                                    uint32_t *count, extension_properties *found);
    void (*vkGetPhysicalDeviceProperties2)(void *device, device_properties *properties);
    void (*vkGetPhysicalDeviceMemoryProperties2)(void *device, memory_properties *properties);
} vulkan;

// It is never destroyed: that could unload a driver, which not all of them survive.
static void *instance;

static instep_status start(shared_library *library)
{
    (void)library;
    const application_info application = {{APPLICATION_INFO, NULL}, .api_version = VULKAN_1_1};
    const instance_create_info info = {{INSTANCE_CREATE_INFO, NULL}, .application = &application};
    const int32_t result = vulkan.vkCreateInstance(&info, NULL, &instance);
    return result == 0 ? INSTEP_OK
                       : FAIL(INSTEP_ERROR_UNAVAILABLE, "vkCreateInstance gave error %d", result);
}

// clang-format off
#define VULKAN_FUNCTIONS(X)                                                                        \
    X(vkCreateInstance) X(vkEnumeratePhysicalDevices) X(vkEnumerateDeviceExtensionProperties)      \
    X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceMemoryProperties2)
// clang-format on
#define SYMBOL(name) LIBRARY_SYMBOL(vulkan, name)
static const library_symbol symbols[] = {VULKAN_FUNCTIONS(SYMBOL){0}};

static shared_library vulkan_library = {
    .name = "Vulkan",
    .file = "libvulkan.so.1",
    .symbols = symbols,
    .start = start,
};

static bool has_extension(void *device, const char *name)
{
    uint32_t count = 0;
    vulkan.vkEnumerateDeviceExtensionProperties(device, NULL, &count, NULL);
    extension_properties *all = calloc(count + 1, sizeof *all);
    bool found = false;
    if (all && vulkan.vkEnumerateDeviceExtensionProperties(device, NULL, &count, all) == 0) {
        for (uint32_t i = 0; i < count; i++) {
            found = found || strcmp(all[i].name, name) == 0;
        }
    }
    free(all);
    return found;
}

// Fills in the struct that starts with `chain`, if the device has the extension that defines it.
static bool ask(void *device, const char *extension, chain_link *chain)
{
    if (!has_extension(device, extension)) {
        return false;
    }
    device_properties properties = {.chain = {PROPERTIES_2, chain}};
    vulkan.vkGetPhysicalDeviceProperties2(device, &properties);
    return true;
}

// Fills in `memory`, and returns the number of the device's own largest heap.
static uint32_t find_main_heap(void *device, memory_properties *memory)
{
    memory->chain.type = MEMORY_PROPERTIES_2;
    vulkan.vkGetPhysicalDeviceMemoryProperties2(device, memory);
    uint32_t found = 0;
    uint64_t most = 0;
    for (uint32_t i = 0; i < memory->heap_count; i++) {
        if (memory->heaps[i].flags & HEAP_IS_DEVICE_LOCAL && memory->heaps[i].bytes > most) {
            found = i;
            most = memory->heaps[i].bytes;
        }
    }
    return found;
}

int64_t vulkan_free_bytes(void *device)
{
    if (!has_extension(device, "VK_EXT_memory_budget")) {
        return -1;
    }
    budget_properties budget = {.chain = {MEMORY_BUDGET_PROPERTIES_EXT, NULL}};
    memory_properties memory = {.chain.next = &budget};
    const uint32_t heap = find_main_heap(device, &memory);
    return larger((int64_t)budget.budgets[heap] - (int64_t)budget.usages[heap], 0);
}

static void describe(void *device, vulkan_facts *facts)
{
    maintenance_properties limits = {.chain = {MAINTENANCE_3_PROPERTIES, NULL}};
    id_properties id = {.chain = {ID_PROPERTIES, &limits}};
    device_properties properties = {.chain = {PROPERTIES_2, &id}};
    vulkan.vkGetPhysicalDeviceProperties2(device, &properties);
    *facts =
        (vulkan_facts){.device = device, .vendor = properties.vendor, .model = properties.model};
    facts->largest_allocation = limits.largest_allocation;
    instep_device_info *info = &facts->info;
    memory_properties memory = {0};
    const uint32_t heap = find_main_heap(device, &memory);
    info->memory_bytes = (int64_t)memory.heaps[heap].bytes;
    static const unsigned char none[sizeof id.uuid];
    if (properties.type != TYPE_CPU && memcmp(id.uuid, none, sizeof none) != 0) {
        backend_format_uuid(id.uuid, info);
    }
    pci_properties pci = {.chain = {PCI_BUS_INFO_PROPERTIES_EXT, NULL}};
    if (ask(device, "VK_EXT_pci_bus_info", &pci.chain)) {
        FORMAT_TEXT(info->pci_address, "%04x:%02x:%02x.%x", pci.domain, pci.bus, pci.device,
                    pci.function);
    }
    multiprocessor_properties units = {.chain = {SM_BUILTINS_PROPERTIES_NV, NULL}};
    if (ask(device, "VK_NV_shader_sm_builtins", &units.chain)) {
        info->compute_units = (int32_t)units.count;
    }
}

int vulkan_describe_devices(vulkan_facts facts[MAX_DEVICES])
{
    void *devices[MAX_DEVICES];
    uint32_t count = MAX_DEVICES;
    if (library_load(&vulkan_library) != INSTEP_OK ||
        vulkan.vkEnumeratePhysicalDevices(instance, &count, devices) < 0) {
        return 0;
    }
    for (uint32_t i = 0; i < count; i++) {
        describe(devices[i], &facts[i]);
    }
    return (int)count;
}
