#include "single/runtime/kernel.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>

struct kernel {
    kernel_request request;
    char *insert; // A copy, as the kernel may outlast the request's.
    kernel_code code;
    void *built;
    kernel *next;
};

// `a` is a kernel's own, so it has an insert.
static bool same_request(const kernel_request *a, const kernel_request *b)
{
    return a->host == b->host && a->threads == b->threads && strcmp(a->entry, b->entry) == 0 &&
           strcmp(a->file, b->file) == 0 && strcmp(a->defines, b->defines) == 0 &&
           strcmp(a->insert, b->insert ? b->insert : "") == 0;
}

static void discard(instep_device *device, kernel *discarded)
{
    if (device->backend->discard) {
        device_enter(device);
        device->backend->discard(device, discarded->built);
        device_leave(device);
    }
    free(discarded->insert);
    free(discarded);
}

// Text that does not compile leaves the device as it was, so this is no DEVICE_CALL.
static instep_status build(instep_device *device, kernel *fresh)
{
    char *text = NULL;
    TRY(device->backend->compiles_wgsl ? wgsl_text(&fresh->request, NULL, &text)
                                       : kernel_text(&fresh->request, &text));
    kernel_code code = fresh->code;
    code.text = text;
    device_enter(device);
    const instep_status status = device->backend->build(device, &code, &fresh->built);
    device_leave(device);
    free(text);
    return status;
}

// Forks on other threads may be reading the list, or adding to it.
static void publish(instep_device *root, kernel *fresh)
{
    fresh->next = root->kernels;
    while (!atomic_compare_exchange_weak(&root->kernels, &fresh->next, fresh)) {
    }
}

instep_status kernel_get(instep_device *device, const kernel_request *request,
                         const kernel **result)
{
    for (const kernel *known = device->root->kernels; known; known = known->next) {
        if (same_request(&known->request, request)) {
            *result = known;
            return INSTEP_OK;
        }
    }
    kernel *fresh = NULL;
    TRY(NEW_ARRAY(fresh, 1));
    fresh->request = *request;
    fresh->code = (kernel_code){request->entry, NULL, request->threads, request->host};
    fresh->request.insert = fresh->insert = strdup(request->insert ? request->insert : "");
    if (!fresh->insert) {
        free(fresh);
        return FAIL_NO_MEMORY();
    }
    const instep_status status = device->backend->build ? build(device, fresh) : INSTEP_OK;
    if (status != INSTEP_OK) {
        discard(device, fresh);
        return status;
    }
    publish(device->root, fresh);
    *result = fresh;
    return INSTEP_OK;
}

instep_status kernel_launch(instep_device *device, const kernel *launched, int64_t groups,
                            const kernel_arguments *arguments)
{
    if (groups == 0) {
        return INSTEP_OK;
    }
    TRY(device_count_launch(device));
    return DEVICE_CALL(device, launch, &launched->code, launched->built, groups, arguments);
}

int64_t kernel_count(const instep_device *device)
{
    int64_t count = 0;
    for (const kernel *known = device->kernels; known; known = known->next) {
        count++;
    }
    return count;
}

void kernel_discard_all(instep_device *device)
{
    while (device->kernels) {
        kernel *first = device->kernels;
        device->kernels = first->next;
        discard(device, first);
    }
}
