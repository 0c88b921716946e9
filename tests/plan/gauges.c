#include "plan/gauges.h"

#include "single/runtime/device.h"

#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void heap_make_prompt(void)
{
    mallopt(M_MMAP_THRESHOLD, 32 << 10);
}

int64_t process_data_bytes(void)
{
    static const char key[] = "VmData:";
    FILE *file = fopen("/proc/self/status", "re");
    assert_non_null(file);
    char line[256] = "";
    while (strncmp(line, key, strlen(key)) != 0) {
        assert_non_null(fgets(line, sizeof line, file));
    }
    fclose(file);
    return strtoll(line + strlen(key), NULL, 10) * 1024;
}

int64_t gpu_used_bytes(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    assert_non_null(driver);
    int (*get_info)(size_t * free_bytes, size_t * all_bytes) = NULL;
    *(void **)&get_info = dlsym(driver, "cuMemGetInfo_v2");
    assert_non_null(get_info);
    size_t free_bytes = 0;
    size_t all_bytes = 0;
    device_enter(test_device);
    assert_int_equal(get_info(&free_bytes, &all_bytes), 0);
    device_leave(test_device);
    dlclose(driver);
    return (int64_t)(all_bytes - free_bytes);
}
