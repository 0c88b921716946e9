// The CPU as a device. Work is done by the time its call returns, so there are no events.
#include "base/arithmetic.h"
#include "base/environment.h"
#include "base/text.h"
#include "single/backend/backend.h"
#include "single/memory.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// With less work than this, waking the other threads takes longer than doing it.
enum { PARALLEL_GROUPS = 32, PARALLEL_BYTES = 1 << 20 };

enum { GROUPS_AT_A_TIME = 256 };

enum { PAGE_BYTES = 4096, HUGE_PAGE_BYTES = 2 << 20 };

static const char *const isa_names[] = {"baseline", "avx2", "avx512", [ISA_COUNT] = "auto"};

static cpu_isa best_isa(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
        return ISA_AVX512;
    }
    if (__builtin_cpu_supports("avx2")) {
        return ISA_AVX2;
    }
#endif
    return ISA_BASELINE;
}

static instep_status choose_isa(cpu_isa *isa)
{
    int choice = ISA_COUNT;
    TRY(environment_choice("INSTEP_CPU_ISA", isa_names, COUNT_OF(isa_names), &choice));
    *isa = choice == ISA_COUNT ? best_isa() : (cpu_isa)choice;
    if (*isa > best_isa()) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE, "INSTEP_CPU_ISA is %s, but this CPU stops at %s",
                    isa_names[*isa], isa_names[best_isa()]);
    }
    return INSTEP_OK;
}

// Copies what follows `key` and a colon on the first line of that kind in one of Linux's files.
static void read_system_value(const char *path, const char *key, char value[96])
{
    FILE *file = fopen(path, "re");
    if (!file) {
        return;
    }
    char line[256];
    const size_t length = strlen(key);
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, length) == 0 && sscanf(line + length, " : %95[^\n]", value) == 1) {
            break;
        }
    }
    fclose(file);
}

static int64_t cpu_free_bytes(instep_device *device)
{
    (void)device;
    char kibibytes[96] = "";
    read_system_value("/proc/meminfo", "MemAvailable", kibibytes);
    return kibibytes[0] ? strtoll(kibibytes, NULL, 10) * 1024 : -1;
}

static instep_status cpu_list(void *stream, device_list *list)
{
    (void)stream;
    cpu_isa isa = ISA_BASELINE;
    TRY(choose_isa(&isa));
    char model[96] = "CPU";
    read_system_value("/proc/cpuinfo", "model name", model);
    instep_device_info *info = &list->devices[list->count++];
    FORMAT_TEXT(info->name, "%s (%s)", model, isa_names[isa]);
    info->compute_units = omp_get_max_threads();
    info->memory_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return INSTEP_OK;
}

static instep_status cpu_describe(const instep_device_info *info, const instep_device *opened,
                                  instep_device_capabilities *found)
{
    (void)opened;
    found->features |= INSTEP_FEATURE_FP64 | INSTEP_FEATURE_UNIFIED_MEMORY;
    found->free_bytes = cpu_free_bytes(NULL);
    found->largest_allocation = found->largest_binding = info->memory_bytes;
#ifdef _SC_LEVEL3_CACHE_SIZE
    const long cache_bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
    found->cache_bytes = cache_bytes > 0 ? cache_bytes : -1;
#endif
    return INSTEP_OK;
}

static instep_status cpu_open(instep_device *device, void *stream)
{
    (void)stream;
    cpu_isa isa = ISA_BASELINE;
    TRY(choose_isa(&isa));
    device->native = malloc(sizeof isa);
    if (!device->native) {
        return FAIL_NO_MEMORY();
    }
    *(cpu_isa *)device->native = isa;
    return INSTEP_OK;
}

static void cpu_close(instep_device *device)
{
    free(device->native);
}

static instep_status cpu_allocate(instep_device *device, int64_t bytes, void **handle)
{
    // A system that overcommits would grant any size, and kill the process once it is used.
    const bool fits = bytes <= device->info.memory_bytes - device->root->bytes_reserved;
    if (!fits || posix_memalign(handle, PAGE_BYTES, (size_t)bytes) != 0) {
        return FAIL(INSTEP_ERROR_MEMORY, "the host has too little memory");
    }
#ifdef MADV_HUGEPAGE
    // A step streams through several arrays at once, and would miss the TLB every 4 KiB of each.
    if (bytes >= HUGE_PAGE_BYTES) {
        madvise(*handle, (size_t)bytes, MADV_HUGEPAGE);
    }
#endif
    return INSTEP_OK;
}

static void cpu_release(instep_device *device, void *handle)
{
    (void)device;
    free(handle);
}

static instep_status cpu_pin(instep_device *device, int64_t bytes, pinned_memory *pinned)
{
    return cpu_allocate(device, bytes, &pinned->data);
}

static void cpu_unpin(instep_device *device, pinned_memory pinned)
{
    cpu_release(device, pinned.data);
}

static void copy_bytes(const instep_device *device, const char *source, char *target, int64_t bytes)
{
    const int threads = device->info.compute_units;
    const int64_t each = larger(divide_up(bytes, threads), PARALLEL_BYTES);
#pragma omp parallel for num_threads(threads) if (each < bytes)
    for (int64_t first = 0; first < bytes; first += each) {
        memcpy(target + first, source + first, (size_t)smaller(each, bytes - first));
    }
}

static instep_status cpu_upload(instep_device *device, const void *source, instep_memory target)
{
    copy_bytes(device, source, memory_pointer(target), target.bytes);
    return INSTEP_OK;
}

static instep_status cpu_download(instep_device *device, instep_memory source, void *target)
{
    copy_bytes(device, memory_pointer(source), target, source.bytes);
    return INSTEP_OK;
}

static instep_status cpu_copy(instep_device *device, instep_memory source, instep_memory target)
{
    return cpu_download(device, source, memory_pointer(target));
}

static instep_status cpu_fill(instep_device *device, uint8_t value, instep_memory target)
{
    char *bytes = memory_pointer(target);
    const int threads = device->info.compute_units;
    const int64_t each = larger(divide_up(target.bytes, threads), PARALLEL_BYTES);
#pragma omp parallel for num_threads(threads) if (each < target.bytes)
    for (int64_t first = 0; first < target.bytes; first += each) {
        memset(bytes + first, value, (size_t)smaller(each, target.bytes - first));
    }
    return INSTEP_OK;
}

static instep_status cpu_launch(instep_device *device, const kernel_code *code, void *built,
                                int64_t groups, const kernel_arguments *arguments)
{
    (void)built;
    host_function *const function = code->host[*(cpu_isa *)device->native];
    host_launch launch = {.parameters = arguments->parameters};
    for (int i = 0; i < arguments->memory_count; i++) {
        launch.memory[i] = memory_pointer(arguments->memories[i]);
    }
    // Threads take work as they come free: equal shares would all wait for the slowest core.
    const int threads = device->info.compute_units;
    const int64_t each = smaller(GROUPS_AT_A_TIME, divide_up(groups, threads));
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (groups >= PARALLEL_GROUPS)
    for (int64_t first = 0; first < groups; first += each) {
        function(&launch, first, smaller(first + each, groups));
    }
    return INSTEP_OK;
}

const backend_table cpu_backend = {
    .id = INSTEP_BACKEND_CPU,
    .flat_addresses = true,
    .list = cpu_list,
    .open = cpu_open,
    .close = cpu_close,
    .describe = cpu_describe,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .free_bytes = cpu_free_bytes,
    .pin = cpu_pin,
    .unpin = cpu_unpin,
    .upload = cpu_upload,
    .download = cpu_download,
    .copy = cpu_copy,
    .fill = cpu_fill,
    .launch = cpu_launch,
};
