#include "single/runtime/kernel.h"

#include "single/runtime/cache/kernel_cache.h"
#include "single/runtime/graph/graph.h"
#include "single/runtime/graph/tape.h"
#include "single/runtime/profiler/spans.h"

#include <stdlib.h>
#include <string.h>

// A step may look its kernels up, so these are found without a lock, and without their text.
typedef struct known_request {
    kernel_request request;
    const kernel *kernel;
    struct known_request *next;
    char insert[]; // A copy, as this may outlast the request's.
} known_request;

// `a` is a known one, so it has an insert.
static bool same_request(const kernel_request *a, const kernel_request *b)
{
    return a->host == b->host && a->threads == b->threads && strcmp(a->entry, b->entry) == 0 &&
           strcmp(a->file, b->file) == 0 && strcmp(a->defines, b->defines) == 0 &&
           strcmp(a->insert, b->insert ? b->insert : "") == 0;
}

static instep_status acquire(instep_device *device, const kernel_request *request,
                             const kernel **result)
{
    char *text = NULL;
    if (device->backend->build) {
        TRY(device->backend->compiles_wgsl ? wgsl_text(request, NULL, &text)
                                           : kernel_text(request, &text));
    }
    const kernel_code code = {request->entry, text, request->threads, request->host};
    const instep_status status = kernel_cache_acquire(device, request->entry, &code, result);
    free(text);
    return status;
}

instep_status kernel_get(instep_device *device, const kernel_request *request,
                         const kernel **result)
{
    instep_device *root = device->root;
    for (const known_request *known = root->requests; known; known = known->next) {
        if (same_request(&known->request, request)) {
            kernel_cache_count_hit(device);
            *result = known->kernel;
            return INSTEP_OK;
        }
    }
    const char *insert = request->insert ? request->insert : "";
    known_request *fresh = malloc(sizeof *fresh + strlen(insert) + 1);
    if (!fresh) {
        return FAIL_NO_MEMORY();
    }
    const instep_status status = acquire(device, request, &fresh->kernel);
    if (status != INSTEP_OK) {
        free(fresh);
        return status;
    }
    fresh->request = *request;
    fresh->request.insert = memcpy(fresh->insert, insert, strlen(insert) + 1);
    *result = fresh->kernel;
    // Forks on other threads may be reading the list, or adding to it.
    fresh->next = root->requests;
    while (!atomic_compare_exchange_weak(&root->requests, &fresh->next, fresh)) {
    }
    return INSTEP_OK;
}

instep_status kernel_launch(instep_device *device, const kernel *launched, int64_t groups,
                            const kernel_arguments *arguments)
{
    if (groups == 0) {
        return INSTEP_OK;
    }
    TRY(device_count_launch(device));
    TRY(device->capture ? graph_hold_kernel(device->capture, launched) : INSTEP_OK);
    return IN_SPAN(
        device, KERNEL_SPAN(launched->code.entry, arguments->bytes),
        DEVICE_QUEUE(device, launch, &launched->code, launched->built, groups, arguments));
}

void kernel_discard_all(instep_device *device)
{
    while (device->requests) {
        known_request *first = device->requests;
        device->requests = first->next;
        free(first);
    }
    kernel_cache_close(device);
}
