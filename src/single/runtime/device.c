// A device's life, its lasting failure, and the order of its work.
#include "single/runtime/device.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/environment.h"
#include "base/sized.h"
#include "single/runtime/kernel.h"

#include <stdlib.h>

instep_status device_open(const backend_table *backend, const instep_device_info *info,
                          void *stream, instep_device **device)
{
    bool poison = false;
    TRY(environment_flag("INSTEP_POISON", &poison));
    instep_device *opened = NULL;
    TRY(NEW_ARRAY(opened, 1));
    opened->backend = backend;
    opened->info = *info;
    opened->poisons_memory = poison;
    const instep_status status = backend->open(opened, stream);
    if (status != INSTEP_OK) {
        free(opened);
        return status;
    }
    *device = opened;
    return INSTEP_OK;
}

void device_close(instep_device *device)
{
    // Freeing anything on a device that is stuck would get stuck too.
    if (!device || !device_settle(device)) {
        return;
    }
    device_release_all(device);
    kernel_discard_all(device);
    while (device->attachments) {
        device_attachment *attachment = device->attachments;
        device->attachments = attachment->next;
        device_enter(device);
        attachment->destroy(attachment->value);
        device_leave(device);
        free(attachment);
    }
    device_forget(device, device->last_event);
    device_forget(device, device->pace_events[0]);
    device_forget(device, device->pace_events[1]);
    device->backend->close(device);
    free(device);
}

instep_status device_fail(instep_device *device, instep_status status)
{
    if (status != INSTEP_OK && device->failure.status == INSTEP_OK) {
        failure_keep(&device->failure, status);
    }
    return status;
}

void device_enter(instep_device *device)
{
    if (device->backend->enter) {
        device->backend->enter(device);
    }
}

void device_leave(instep_device *device)
{
    if (device->backend->leave) {
        device->backend->leave(device);
    }
}

instep_status device_leave_with(instep_device *device, instep_status status)
{
    device_leave(device);
    return status == INSTEP_ERROR_DEVICE ? device_fail(device, status) : status;
}

void *device_attached(const instep_device *device, const void *key)
{
    for (const device_attachment *found = device->attachments; found; found = found->next) {
        if (found->key == key) {
            return found->value;
        }
    }
    return NULL;
}

instep_status device_attach(instep_device *device, const void *key, void *value,
                            void (*destroy)(void *value))
{
    device_attachment *attachment = malloc(sizeof *attachment);
    if (!attachment) {
        device_enter(device);
        destroy(value);
        device_leave(device);
        return FAIL_NO_MEMORY();
    }
    *attachment = (device_attachment){key, value, destroy, device->attachments};
    device->attachments = attachment;
    return INSTEP_OK;
}

// ---- Ordering

instep_status device_record(instep_device *device, void **event)
{
    return device->backend->record ? DEVICE_CALL(device, record, event) : INSTEP_OK;
}

instep_status device_wait(instep_device *device, void *event)
{
    if (!event) {
        return INSTEP_OK;
    }
    if (!device->watch) {
        return DEVICE_CALL(device, reach, event, NULL);
    }
    const double start = clock_seconds();
    for (;;) {
        bool reached = false;
        TRY(DEVICE_CALL(device, reach, event, &reached));
        if (reached) {
            return INSTEP_OK;
        }
        const double waited = clock_seconds() - start;
        TRY(device_fail(device, device->watch(device->watch_context, waited)));
        clock_pause(waited);
    }
}

void device_forget(instep_device *device, void *event)
{
    if (event) {
        device_enter(device);
        device->backend->forget(device, event);
        device_leave(device);
    }
}

instep_status device_synchronize(instep_device *device)
{
    TRY(device_record(device, &device->last_event));
    return device_wait(device, device->last_event);
}

instep_status device_count_launch(instep_device *device)
{
    // CUDA queues about a thousand launches, and then blocks with no deadline.
    enum { LAUNCHES_A_MARK = 128 };
    const int64_t count = ++device->statistics.launches;
    if (!device->watch || count % LAUNCHES_A_MARK != 0) {
        return INSTEP_OK;
    }
    void **oldest = &device->pace_events[count / LAUNCHES_A_MARK % 2];
    TRY(device_wait(device, *oldest));
    return device_record(device, oldest);
}

bool device_settle(instep_device *device)
{
    // After a time-out, work that waits for the missing rank may be on the stream for good.
    if (device->watch && device->failure.status != INSTEP_OK) {
        return false;
    }
    failure before;
    failure_keep(&before, INSTEP_ERROR_DEVICE);
    const instep_status status = device_synchronize(device);
    failure_raise(&before);
    return status == INSTEP_OK || !device->watch;
}

// ---- Public calls

instep_status instep_device_get_info(const instep_device *device, instep_device_info *info)
{
    REFUSE_NULL(device);
    return SIZED_WRITE(instep_device_info, &device->info, info);
}

instep_status instep_device_get_statistics(const instep_device *device,
                                           instep_device_statistics *statistics)
{
    REFUSE_NULL(device);
    return SIZED_WRITE(instep_device_statistics, &device->statistics, statistics);
}

instep_status instep_device_synchronize(instep_device *device)
{
    TRY(device_check(device));
    return device_synchronize(device);
}
