// wgpu aborts if it is given an invalid command buffer, or asked for the bytes of a buffer that is
// not mapped. It reports the cause of either first, and so every such call here follows a `check`.
#include "single/backend/webgpu/queue.h"

#include "base/arithmetic.h"
#include "base/clock.h"

#include <inttypes.h>
#include <string.h>

// A tray starts with the batch's stamps.
enum { STAMP_BYTES = BATCH_COMMANDS * sizeof(uint64_t) };

// Commands were lost with any error, so it lasts.
static instep_status check(webgpu_queue *self)
{
    if (wgpu_take_error() != INSTEP_OK && self->failure.status == INSTEP_OK) {
        failure_keep(&self->failure, INSTEP_ERROR_DEVICE);
    }
    return failure_raise(&self->failure);
}

// ---- Opening and closing

instep_status queue_new_buffer(webgpu_queue *self, WGPUBufferUsage usage, int64_t bytes,
                               WGPUBuffer *buffer)
{
    if (bytes > largest_buffer(&self->limits)) {
        return FAIL(INSTEP_ERROR_MEMORY, "the device allows %" PRId64 " bytes in one buffer",
                    largest_buffer(&self->limits));
    }
    const WGPUBufferDescriptor descriptor = {.usage = usage,
                                             .size = round_up(bytes, BUFFER_PADDING)};
    WGPUBuffer made = wgpu.wgpuDeviceCreateBuffer(self->device, &descriptor);
    const instep_status status = wgpu_take_error();
    if (status != INSTEP_OK) {
        wgpu.wgpuBufferRelease(made);
        return status;
    }
    *buffer = made;
    return INSTEP_OK;
}

static void on_device(WGPURequestDeviceStatus status, WGPUDevice device, WGPUStringView message,
                      void *queue, void *unused)
{
    (void)unused;
    if (status == WGPURequestDeviceStatus_Success) {
        ((webgpu_queue *)queue)->device = device;
    } else {
        set_error_message("WebGPU could not open the device: %.*s", WGPU_TEXT(message));
    }
}

static instep_status request_device(webgpu_queue *self, WGPUAdapter adapter, bool has_clock)
{
    const WGPUFeatureName timestamps = WGPUFeatureName_TimestampQuery;
    WGPUDeviceDescriptor descriptor = {
        .requiredFeatureCount = has_clock,
        .requiredFeatures = &timestamps,
        .requiredLimits = &self->limits,
    };
    wgpu_set_callbacks(&descriptor);
    // wgpu calls back before it returns.
    const WGPURequestDeviceCallbackInfo answer = {
        .mode = WGPUCallbackMode_AllowSpontaneous, .callback = on_device, .userdata1 = self};
    wgpu.wgpuAdapterRequestDevice(adapter, &descriptor, answer);
    return self->device ? INSTEP_OK : INSTEP_ERROR_UNAVAILABLE;
}

instep_status queue_open(webgpu_queue *self, WGPUAdapter adapter, WGPULimits limits, bool is_gpu)
{
    const bool has_clock = wgpu.wgpuAdapterHasFeature(adapter, WGPUFeatureName_TimestampQuery);
    self->limits = limits;
    self->is_gpu = is_gpu;
    TRY(request_device(self, adapter, has_clock));
    self->queue = wgpu.wgpuDeviceGetQueue(self->device);
    for (int i = 0; i < BATCHES; i++) {
        TRY(queue_new_buffer(self, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst,
                             BATCH_TRANSFER_BYTES, &self->batches[i].tray));
    }
    TRY(queue_new_buffer(self, MEMORY_USAGE, BATCH_TRANSFER_BYTES, &self->inbox));
    // Every note is bound as if it were the longest.
    TRY(queue_new_buffer(self, WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst,
                         BATCH_NOTE_BYTES + LONGEST_NOTE, &self->note_buffer));
    if (has_clock) {
        TRY(queue_new_buffer(self, WGPUBufferUsage_QueryResolve | WGPUBufferUsage_CopySrc,
                             STAMP_BYTES, &self->ticks));
        const WGPUQuerySetDescriptor set = {.type = WGPUQueryType_Timestamp,
                                            .count = BATCH_COMMANDS};
        self->clock = wgpu.wgpuDeviceCreateQuerySet(self->device, &set);
    }
    return check(self);
}

static void end_pass(webgpu_queue *self)
{
    if (self->pass) {
        wgpu.wgpuComputePassEncoderEnd(self->pass);
        WGPU_RELEASE(ComputePassEncoder, self->pass);
    }
}

void queue_close(webgpu_queue *self)
{
    end_pass(self);
    WGPU_RELEASE(CommandEncoder, self->encoder);
    if (self->retired < self->submitted) {
        wgpu.wgpuDevicePoll(self->device, true, NULL); // The callbacks point into `self`.
    }
    for (int i = 0; i < BATCHES; i++) {
        WGPU_RELEASE(Buffer, self->batches[i].tray);
    }
    WGPU_RELEASE(Buffer, self->inbox);
    WGPU_RELEASE(Buffer, self->note_buffer);
    WGPU_RELEASE(Buffer, self->ticks);
    WGPU_RELEASE(QuerySet, self->clock);
    WGPU_RELEASE(Queue, self->queue);
    WGPU_RELEASE(Device, self->device);
}

// ---- Submitting and retiring

static webgpu_batch *batch_number(webgpu_queue *self, int64_t number)
{
    return &self->batches[number % BATCHES];
}

static void count_callback(webgpu_batch *batch, bool succeeded)
{
    if (!succeeded) {
        batch->has_failed = true;
    }
    batch->callbacks_due--;
}

static void on_done(WGPUQueueWorkDoneStatus status, void *batch, void *unused)
{
    (void)unused;
    count_callback(batch, status == WGPUQueueWorkDoneStatus_Success);
}

static void on_mapped(WGPUMapAsyncStatus status, WGPUStringView message, void *batch, void *unused)
{
    (void)message, (void)unused;
    count_callback(batch, status == WGPUMapAsyncStatus_Success);
}

static void ask_for_callbacks(webgpu_queue *self, webgpu_batch *batch)
{
    const WGPUCallbackMode mode = WGPUCallbackMode_AllowSpontaneous;
    batch->callbacks_due = 1 + (batch->delivery_count > 0);
    const WGPUQueueWorkDoneCallbackInfo done = {NULL, mode, on_done, batch, NULL};
    wgpu.wgpuQueueOnSubmittedWorkDone(self->queue, done);
    if (batch->delivery_count > 0) {
        const WGPUBufferMapCallbackInfo mapped = {NULL, mode, on_mapped, batch, NULL};
        wgpu.wgpuBufferMapAsync(batch->tray, WGPUMapMode_Read, 0, batch->tray_bytes, mapped);
    }
}

static WGPUCommandBuffer finish_batch(webgpu_queue *self, const webgpu_batch *batch)
{
    end_pass(self);
    if (self->stamps > 0) {
        wgpu.wgpuCommandEncoderResolveQuerySet(self->encoder, self->clock, 0, self->stamps,
                                               self->ticks, 0);
        wgpu.wgpuCommandEncoderCopyBufferToBuffer(self->encoder, self->ticks, 0, batch->tray, 0,
                                                  self->stamps * sizeof(uint64_t));
    }
    if (self->note_bytes > 0) {
        wgpu.wgpuQueueWriteBuffer(self->queue, self->note_buffer, 0, self->notes, self->note_bytes);
    }
    WGPUCommandBuffer commands = wgpu.wgpuCommandEncoderFinish(self->encoder, NULL);
    WGPU_RELEASE(CommandEncoder, self->encoder);
    return commands;
}

instep_status queue_submit(webgpu_queue *self)
{
    TRY(check(self));
    if (!self->encoder) {
        return INSTEP_OK;
    }
    webgpu_batch *batch = batch_number(self, self->submitted);
    WGPUCommandBuffer commands = finish_batch(self, batch);
    if (check(self) == INSTEP_OK) {
        wgpu.wgpuQueueSubmit(self->queue, 1, &commands);
        ask_for_callbacks(self, batch);
        self->submitted++;
    }
    WGPU_RELEASE(CommandBuffer, commands);
    return check(self);
}

// A poll of a device that is lost calls back as if all were well, and then destroys the buffers.
// wgpu says so only when it is asked to make something.
static instep_status check_not_lost(webgpu_queue *self)
{
    wgpu.wgpuCommandEncoderRelease(wgpu.wgpuDeviceCreateCommandEncoder(self->device, NULL));
    return check(self);
}

static instep_status retire(webgpu_queue *self, webgpu_batch *batch)
{
    if (batch->has_failed) {
        set_error_message("the WebGPU device is lost: queued work did not finish");
        failure_keep(&self->failure, INSTEP_ERROR_DEVICE);
    } else if (batch->delivery_count > 0) {
        TRY(check_not_lost(self));
        const char *tray = wgpu.wgpuBufferGetConstMappedRange(batch->tray, 0, batch->tray_bytes);
        for (int i = 0; i < batch->delivery_count; i++) {
            const delivery *next = &batch->deliveries[i];
            if (next->target) {
                memcpy(next->target, tray + next->place, next->bytes);
            }
        }
        wgpu.wgpuBufferUnmap(batch->tray);
    }
    batch->delivery_count = 0;
    return check(self);
}

instep_status queue_poll(webgpu_queue *self)
{
    TRY(check(self));
    wgpu.wgpuDevicePoll(self->device, false, NULL);
    for (; self->retired < self->submitted; self->retired++) {
        webgpu_batch *oldest = batch_number(self, self->retired);
        if (oldest->callbacks_due > 0) {
            break;
        }
        TRY(retire(self, oldest));
    }
    return INSTEP_OK;
}

void queue_pause(const webgpu_queue *self, double seconds_waited)
{
    if (self->is_gpu) {
        clock_pause(seconds_waited);
    } else {
        clock_spin_then_sleep(seconds_waited, 0); // The driver needs the core.
    }
}

static instep_status wait_until_retired(webgpu_queue *self, int64_t count)
{
    const double start = clock_seconds();
    while (self->retired < count) {
        TRY(queue_poll(self));
        if (self->retired < count) {
            queue_pause(self, clock_seconds() - start);
        }
    }
    return INSTEP_OK;
}

instep_status queue_drain(webgpu_queue *self)
{
    TRY(queue_submit(self));
    return wait_until_retired(self, self->submitted);
}

// ---- Commands

static bool has_room(webgpu_queue *self, command_needs needs)
{
    const int64_t tray_bytes = batch_number(self, self->submitted)->tray_bytes;
    return self->commands < BATCH_COMMANDS &&
           tray_bytes + needs.tray_bytes <= BATCH_TRANSFER_BYTES &&
           self->note_bytes + needs.note_bytes <= BATCH_NOTE_BYTES;
}

instep_status queue_admit(webgpu_queue *self, command_needs needs)
{
    TRY(self->encoder && has_room(self, needs) ? check(self) : queue_submit(self));
    if (!self->encoder) {
        TRY(wait_until_retired(self, self->submitted + 1 - BATCHES));
        self->encoder = wgpu.wgpuDeviceCreateCommandEncoder(self->device, NULL);
        self->commands = self->stamps = 0;
        self->note_bytes = 0;
        batch_number(self, self->submitted)->tray_bytes = STAMP_BYTES;
    }
    self->commands++;
    return check(self);
}

WGPUComputePassEncoder queue_pass(webgpu_queue *self)
{
    if (!self->pass) {
        self->pass = wgpu.wgpuCommandEncoderBeginComputePass(self->encoder, NULL);
    }
    return self->pass;
}

uint32_t queue_add_note(webgpu_queue *self, const void *note, size_t bytes)
{
    const int64_t place = self->note_bytes;
    self->note_bytes += round_up((int64_t)bytes, self->limits.minUniformBufferOffsetAlignment);
    memset(self->notes + place, 0, self->note_bytes - place);
    if (bytes > 0) {
        memcpy(self->notes + place, note, bytes);
    }
    return (uint32_t)place;
}

static instep_status encode_copy(webgpu_queue *self, instep_memory source, void *target,
                                 int64_t offset)
{
    end_pass(self);
    wgpu.wgpuCommandEncoderCopyBufferToBuffer(self->encoder, source.handle, source.offset, target,
                                              offset, source.bytes);
    return check(self);
}

instep_status queue_copy(webgpu_queue *self, instep_memory source, instep_memory target)
{
    TRY(queue_admit(self, (command_needs){0}));
    return encode_copy(self, source, target.handle, target.offset);
}

// The newest batch that downloads to any of these bytes, plus 1; or 0.
static int64_t batches_until_written(webgpu_queue *self, const void *start, int64_t bytes)
{
    const int64_t end = self->submitted + (self->encoder != NULL);
    for (int64_t number = end - 1; number >= self->retired; number--) {
        const webgpu_batch *batch = batch_number(self, number);
        for (int i = 0; i < batch->delivery_count; i++) {
            const intptr_t gap = (intptr_t)batch->deliveries[i].target - (intptr_t)start;
            if (gap < bytes && -gap < batch->deliveries[i].bytes) {
                return number + 1;
            }
        }
    }
    return 0;
}

instep_status queue_post(webgpu_queue *self, const void *source, int64_t bytes,
                         instep_memory *posted)
{
    // wgpu takes the bytes now, and not when the queue gets here.
    const int64_t needed = batches_until_written(self, source, bytes);
    TRY(needed > self->submitted ? queue_submit(self) : INSTEP_OK);
    TRY(wait_until_retired(self, needed));

    const int64_t room = round_up(bytes, BUFFER_PADDING);
    if (self->inbox_bytes + room > BATCH_TRANSFER_BYTES) {
        TRY(queue_submit(self));
        self->inbox_bytes = 0;
    }
    *posted = (instep_memory){self->inbox, self->inbox_bytes, bytes};
    self->inbox_bytes += room;
    const int64_t whole = bytes - bytes % WORD_BYTES;
    if (whole > 0) {
        wgpu.wgpuQueueWriteBuffer(self->queue, self->inbox, posted->offset, source, whole);
    }
    if (whole < bytes) {
        char last[WORD_BYTES] = {0};
        memcpy(last, (const char *)source + whole, bytes - whole);
        wgpu.wgpuQueueWriteBuffer(self->queue, self->inbox, posted->offset + whole, last,
                                  sizeof last);
    }
    return check(self);
}

instep_status queue_download(webgpu_queue *self, instep_memory source, void *target)
{
    const int64_t skew = source.offset % WORD_BYTES;
    const instep_memory words = {source.handle, source.offset - skew,
                                 round_up(skew + source.bytes, WORD_BYTES)};
    TRY(queue_admit(self, (command_needs){.tray_bytes = words.bytes}));
    webgpu_batch *batch = batch_number(self, self->submitted);
    const int64_t place = batch->tray_bytes;
    batch->tray_bytes += words.bytes;
    batch->deliveries[batch->delivery_count++] = (delivery){place + skew, source.bytes, target};
    return encode_copy(self, words, batch->tray, place);
}

// Core WebGPU reads the clock only at the ends of a pass.
instep_status queue_read_clock(webgpu_queue *self, void *ticks)
{
    TRY(queue_admit(self, (command_needs){0}));
    end_pass(self);
    webgpu_batch *batch = batch_number(self, self->submitted);
    batch->deliveries[batch->delivery_count++] =
        (delivery){self->stamps * (int64_t)sizeof(uint64_t), sizeof(uint64_t), ticks};
    const WGPUComputePassTimestampWrites writes = {self->clock, self->stamps++,
                                                   WGPU_QUERY_SET_INDEX_UNDEFINED};
    const WGPUComputePassDescriptor descriptor = {.timestampWrites = &writes};
    self->pass = wgpu.wgpuCommandEncoderBeginComputePass(self->encoder, &descriptor);
    return check(self);
}

void queue_cancel(webgpu_queue *self, const void *target)
{
    for (webgpu_batch *batch = self->batches; batch < self->batches + BATCHES; batch++) {
        for (int i = 0; i < batch->delivery_count; i++) {
            if (batch->deliveries[i].target == target) {
                batch->deliveries[i].target = NULL;
            }
        }
    }
}
