// A device's life, its lasting failure, and the order of its work.
#include "single/runtime/device.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/environment.h"
#include "base/sized.h"
#include "single/runtime/kernel.h"
#include "single/runtime/stopwatch.h"

#include <pthread.h>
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
    opened->root = opened;
    opened->poisons_memory = poison;
    const instep_status status = backend->open(opened, stream);
    if (status != INSTEP_OK) {
        free(opened);
        return status;
    }
    *device = opened;
    return INSTEP_OK;
}

static void forget_own_events(instep_device *device)
{
    device_forget(device, device->last_event);
    device_forget(device, device->pace_events[0]);
    device_forget(device, device->pace_events[1]);
}

void device_close(instep_device *device)
{
    // Freeing anything on a device that is stuck would get stuck too.
    if (!device || !device_settle(device)) {
        return;
    }
    stopwatch_remove(device);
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
    forget_own_events(device);
    device->backend->close(device);
    free(device);
}

instep_status device_fork(instep_device *root, instep_device **fork)
{
    instep_device *made = NULL;
    TRY(NEW_ARRAY(made, 1));
    const instep_status status =
        root->backend->open_stream ? DEVICE_CALL(root, open_stream, &made->stream) : INSTEP_OK;
    if (status != INSTEP_OK) {
        free(made);
        return status;
    }
    made->backend = root->backend;
    made->info = root->info;
    made->info.compute_units =
        root->info.backend == INSTEP_BACKEND_CPU ? 1 : root->info.compute_units;
    made->native = root->native;
    made->is_hopper = root->is_hopper;
    made->root = root;
    made->next_fork = root->next_fork;
    root->next_fork = made;
    *fork = made;
    return INSTEP_OK;
}

void device_close_fork(instep_device *fork)
{
    if (!fork) {
        return;
    }
    instep_device *root = fork->root;
    if (fork->stream && device_settle(root)) {
        forget_own_events(fork);
        device_enter(root);
        root->backend->close_stream(root, fork->stream);
        device_leave(root);
    }
    instep_device *before = root;
    while (before->next_fork != fork) {
        before = before->next_fork;
    }
    before->next_fork = fork->next_fork;
    root->launches += fork->launches;
    free(fork);
}

instep_status device_fail(instep_device *device, instep_status status)
{
    static pthread_mutex_t first_only = PTHREAD_MUTEX_INITIALIZER;
    if (status == INSTEP_OK) {
        return status;
    }
    pthread_mutex_lock(&first_only);
    if (!device_has_failed(device)) {
        failure_keep(&device->root->failure, status);
        device->root->has_failed = true;
    }
    pthread_mutex_unlock(&first_only);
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
    const instep_device *root = device->root;
    if (!root->watch) {
        return DEVICE_CALL(device, reach, event, NULL);
    }
    wait_clock waiting = wait_clock_start();
    for (;;) {
        bool reached = false;
        TRY(DEVICE_CALL(device, reach, event, &reached));
        if (reached) {
            return INSTEP_OK;
        }
        const double waited = wait_clock_read(&waiting);
        TRY(device_fail(device, root->watch(root->watch_context, waited)));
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

instep_status device_follow(instep_device *device, void *event)
{
    return event ? DEVICE_CALL(device, follow, event) : INSTEP_OK;
}

instep_status device_count_launch(instep_device *device)
{
    // CUDA queues about a thousand launches, and then blocks with no deadline.
    enum { LAUNCHES_A_MARK = 128 };
    const int64_t count = ++device->launches;
    if (!device->root->watch || count % LAUNCHES_A_MARK != 0) {
        return INSTEP_OK;
    }
    void **oldest = &device->pace_events[count / LAUNCHES_A_MARK % 2];
    TRY(device_wait(device, *oldest));
    return device_record(device, oldest);
}

// With events of its own, as a fork's may be another thread's.
static instep_status wait_for_every_stream(instep_device *root)
{
    instep_status status = device_synchronize(root);
    for (instep_device *fork = root->next_fork; fork && status == INSTEP_OK;
         fork = fork->next_fork) {
        void *event = NULL;
        status = device_record(fork, &event);
        status = status == INSTEP_OK ? device_wait(root, event) : status;
        device_forget(root, event);
    }
    return status;
}

bool device_settle(instep_device *device)
{
    // After a time-out, work that waits for the missing rank may be on the stream for good.
    if (device->watch && device_has_failed(device)) {
        return false;
    }
    failure before;
    failure_keep(&before, INSTEP_ERROR_DEVICE);
    const instep_status status = wait_for_every_stream(device);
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
    instep_device_statistics result = device->statistics;
    result.kernels_built = kernel_count(device);
    for (const instep_device *stream = device; stream; stream = stream->next_fork) {
        result.launches += stream->launches;
    }
    return SIZED_WRITE(instep_device_statistics, &result, statistics);
}

instep_status instep_device_synchronize(instep_device *device)
{
    TRY(device_check(device));
    return device_synchronize(device);
}
