#include "single/backend/webgpu/loader.h"

#include "base/log.h"
#include "base/system.h"
#include "single/backend/compile_log.h"

#include <stdlib.h>
#include <string.h>

wgpu_functions wgpu;

static _Thread_local wgpu_activity listening_to;
static _Thread_local instep_status first_error;

static void hear(instep_status status, const char *what, WGPUStringView message)
{
    if (listening_to == WGPU_IDLE) {
        log_line(LOG_WARN, "%s, in a call that was not instep's: %.*s", what, WGPU_TEXT(message));
    } else if (first_error == INSTEP_OK) {
        first_error = FAIL(status, "%s: %.*s", what, WGPU_TEXT(message));
    }
}

static void on_error(const WGPUDevice *device, WGPUErrorType type, WGPUStringView message,
                     void *first, void *second)
{
    (void)device, (void)first, (void)second;
    // Version 27 passes this off as an error of validation.
    static const char no_memory[] = "Not enough memory left";
    if (type == WGPUErrorType_OutOfMemory ||
        (listening_to == WGPU_WORKING &&
         memmem(message.data, message.length, no_memory, strlen(no_memory)))) {
        hear(INSTEP_ERROR_MEMORY, "WebGPU is out of memory", message);
    } else if (listening_to == WGPU_COMPILING && first_error == INSTEP_OK) {
        char *log = strndup(message.data, message.length);
        first_error = log ? compile_log_fail("WebGPU does not take it", log) : FAIL_NO_MEMORY();
        free(log);
    } else {
        hear(INSTEP_ERROR_DEVICE, "WebGPU reports", message);
    }
}

static void on_loss(const WGPUDevice *device, WGPUDeviceLostReason reason, WGPUStringView message,
                    void *first, void *second)
{
    (void)device, (void)reason, (void)first, (void)second;
    hear(INSTEP_ERROR_DEVICE, "the WebGPU device is lost", message);
}

void wgpu_set_callbacks(WGPUDeviceDescriptor *descriptor)
{
    descriptor->uncapturedErrorCallbackInfo.callback = on_error;
    descriptor->deviceLostCallbackInfo.callback = on_loss;
    descriptor->deviceLostCallbackInfo.mode = WGPUCallbackMode_AllowSpontaneous;
}

void wgpu_listen(wgpu_activity activity)
{
    listening_to = activity;
    first_error = INSTEP_OK;
}

instep_status wgpu_take_error(void)
{
    const instep_status status = first_error;
    first_error = INSTEP_OK;
    return status;
}

// The file's name has no version, and each major version changes the structs.
static instep_status start(shared_library *library)
{
    enum { MAJOR_VERSION = 27 };
    const uint32_t version = wgpu.wgpuGetVersion();
    FORMAT_TEXT(library->version, "%u.%u.%u.%u", version >> 24, version >> 16 & 0xff,
                version >> 8 & 0xff, version & 0xff);
    if (version >> 24 != MAJOR_VERSION) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE, "%s is version %s, but instep needs version %d",
                    library->file, library->version, MAJOR_VERSION);
    }
    return INSTEP_OK;
}

#define SYMBOL(name) LIBRARY_SYMBOL(wgpu, name)
static const library_symbol symbols[] = {WGPU_FUNCTIONS(SYMBOL){0}};

shared_library wgpu_library = {
    .name = "wgpu-native",
    .file = SHARED_LIBRARY("wgpu_native", ""),
    .folder = INSTEP_WEBGPU_FOLDER,
    .symbols = symbols,
    .start = start,
};
