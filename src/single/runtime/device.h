// The device as the rest of the library uses it: the backend's functions, with accounting,
// deadlines and lasting failure. Unlike the public calls, these trust their arguments. Empty ranges
// are fine.
#pragma once

#include "single/backend/backend.h"
#include "single/memory.h"

#include <instep/memory.h>

instep_status device_open(const backend_table *backend, const instep_device_info *info,
                          void *stream, instep_device **device);
void device_close(instep_device *device);

// The same device with a stream of its own, to queue work on beside the others. It shares the
// root's memory, kernels and failure, and allocates nothing. Another thread may use it.
instep_status device_fork_with(instep_device *device, const instep_stream_options *options,
                               instep_device **fork);

// For the library's own traffic, which goes first. On the CPU, its work takes one thread alone.
instep_status device_fork(instep_device *device, instep_device **fork);

// Waits for the fork's work. A null fork is ignored.
void device_close_fork(instep_device *fork);

void device_add_dependent(instep_device *device, device_dependent *dependent);
void device_remove_dependent(instep_device *device, device_dependent *dependent);

static inline bool device_has_failed(const instep_device *device)
{
    return device->root->has_failed;
}

// Fails if `device` is null or has failed before. Every public call starts with it.
static inline instep_status device_check(const instep_device *device)
{
    if (!device) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "the device is null");
    }
    if (device_has_failed(device)) {
        const failure *cause = &device->root->failure;
        return FAIL(cause->status, "an earlier call failed: %s", cause->message);
    }
    return INSTEP_OK;
}

// Unless `status` is INSTEP_OK, makes it and this thread's message the device's lasting failure.
instep_status device_fail(instep_device *device, instep_status status);

// Around a call to a vendor's library that needs the device to be current.
void device_enter(instep_device *device);
void device_leave(instep_device *device);

// Leaves, and makes `status` lasting if it is a failure of the device.
instep_status device_leave_with(instep_device *device, instep_status status);

// Calls one of the backend's functions.
#define DEVICE_CALL(device, slot, ...)                                                             \
    (device_enter(device), device_leave_with(device, (device)->backend->slot(device, __VA_ARGS__)))

// The value attached to this stream under `key`, which is the address of any static object; or
// null. Any thread may use the root's, though two that attach at once both succeed.
void *device_attached(const instep_device *device, const void *key);

// `destroy` runs with the device current: when the stream closes, or at once if this fails.
instep_status device_attach(instep_device *device, const void *key, void *value,
                            void (*destroy)(void *value));

// ---- Memory

// What the driver has left to give, or -1 if it does not say.
int64_t device_free_bytes(instep_device *device);

// Checks a caller's range. `what` names it in the message.
instep_status device_check_memory(const instep_device *device, const char *what,
                                  instep_memory memory, int64_t alignment);

// device_check_memory asks each guard. It must last until it is removed.
void device_add_guard(instep_device *device, device_guard *guard);
void device_remove_guard(instep_device *device, const device_guard *guard);

// These also check the type, that the range is large enough, and that a tensor is dense.
instep_status device_check_array(const instep_device *device, const char *what,
                                 instep_memory memory, instep_dtype dtype, int64_t count);
instep_status device_check_tensor(const instep_device *device, const char *what,
                                  const instep_tensor *tensor, int64_t *count);

// The same range, with its handle folded into the offset where handles are addresses. Two such
// ranges can be compared, and one launch can reach both if their handles are equal.
instep_memory device_flatten(const instep_device *device, instep_memory memory);

bool device_same_memory(const instep_device *device, instep_memory a, instep_memory b);
bool device_overlap(const instep_device *device, instep_memory a, instep_memory b);

// For an array that lasts: the driver's own allocation, to the byte, under the guard.
instep_status device_allocate(instep_device *device, int64_t bytes, instep_memory *memory);

// The same for what can be done without: the guard may trim, but neither waits nor calls back.
instep_status device_allocate_if_room(instep_device *device, int64_t bytes, instep_memory *memory);

// For passing needs: from the pool. What the pool had to get for it goes back to the driver at a
// later device_release, so that a job which never uses the pool has nothing cached.
instep_status device_borrow(instep_stream *stream, int64_t bytes, instep_memory *memory);

// Frees borrowed memory that only this stream has used, in its order and without waiting.
void device_give_back(instep_stream *stream, instep_memory memory);

// For new memory whose padding is sent, but never used. It is zeroed, unless it is poisoned to
// check just that.
instep_status device_zero_padded(instep_device *device, instep_memory memory);

instep_status device_pin(instep_device *device, int64_t bytes, pinned_memory *pinned);

// These settle the device first, and give up on one that is stuck. The memory may be borrowed.
void device_release(instep_device *device, instep_memory memory);
void device_unpin(instep_device *device, pinned_memory pinned);

// Queued: the host side must be pinned, and left alone until a later event is reached.
instep_status device_upload(instep_device *device, const void *source, instep_memory target);
instep_status device_download(instep_device *device, instep_memory source, void *target);

// Blocking, for any host memory.
instep_status device_write(instep_device *device, const void *source, instep_memory target);
instep_status device_read(instep_device *device, instep_memory source, void *target);

instep_status device_copy(instep_device *device, instep_memory source, instep_memory target);
instep_status device_fill(instep_device *device, uint8_t value, instep_memory target);

// ---- Ordering. An event starts as null, and counts as reached until it is recorded.

instep_status device_record(instep_device *device, void **event);
instep_status device_poll(instep_device *device, void *event, bool *reached);
instep_status device_wait(instep_device *device, void *event);
void device_forget(instep_device *device, void *event);
instep_status device_synchronize(instep_device *device);

// Later work on this stream waits for the event, which another stream has recorded. The host does
// not wait, and the event may be recorded anew at once.
instep_status device_follow(instep_device *device, void *event);

// For a call that waits or marks time, as neither can go into a graph.
instep_status device_check_running(const instep_device *device, const char *call);

// Before queueing anything. If the stream can get stuck on another rank, this keeps the host a few
// hundred launches ahead at most, under the deadline.
instep_status device_count_launch(instep_device *device);

// Waits until nothing queued on any stream can touch memory any more; false if the device is stuck.
// For clearing up, so it keeps this thread's error message.
bool device_settle(instep_device *device);
