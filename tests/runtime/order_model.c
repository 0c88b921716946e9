#include "runtime/order_model.h"

#include "base/arithmetic.h"
#include "support/checks.h"

#include <stdlib.h>

enum { MOST_USES = 1 << 14, SPAN_BITS = 32 };

// For each stream, how much of its work comes before some point.
typedef struct vector_clock {
    int64_t ticks[MODEL_STREAMS];
} vector_clock;

typedef struct queue {
    vector_clock end;
    bool is_open;
} queue;

typedef struct use {
    int64_t start;
    int64_t end;
    int stream;
    int64_t tick;
    const void *reason; // While it is only promised.
} use;

model_counts model;
_Atomic int64_t model_capacity;

static struct {
    model_flaw flaw;
    uint64_t seed;
    queue queues[MODEL_STREAMS];
    vector_clock done; // As far as the host knows.
    use uses[MOST_USES];
    int use_count;
    int64_t buffers_made;
} self;

static int number_of(const instep_stream *stream)
{
    return (int)((queue *)stream->stream - self.queues);
}

static void join(vector_clock *into, const vector_clock *other)
{
    for (int i = 0; i < MODEL_STREAMS; i++) {
        into->ticks[i] = larger(into->ticks[i], other->ticks[i]);
    }
}

// ---- Uses

static use *add_use(instep_memory memory)
{
    assert_true(self.use_count < MOST_USES);
    const int64_t start = (int64_t)memory_address(memory);
    self.uses[self.use_count] = (use){.start = start, .end = start + memory.bytes};
    return &self.uses[self.use_count++];
}

static void put_in_queue(use *added, const instep_stream *stream)
{
    added->reason = NULL;
    added->stream = number_of(stream);
    added->tick = ++self.queues[added->stream].end.ticks[added->stream];
}

void model_use(const instep_stream *stream, instep_memory memory)
{
    put_in_queue(add_use(memory), stream);
}

void model_promise(const void *reason, instep_memory memory)
{
    add_use(memory)->reason = reason;
}

void model_keep_promises(const void *reason, const instep_stream *stream)
{
    for (int i = 0; i < self.use_count; i++) {
        if (self.uses[i].reason == reason) {
            put_in_queue(&self.uses[i], stream);
        }
    }
}

static void check_behind(const vector_clock *point, instep_memory memory, const void *own_reason)
{
    const int64_t start = (int64_t)memory_address(memory);
    for (int i = self.use_count - 1; i >= 0; i--) {
        use *each = &self.uses[i];
        if (!each->reason && each->tick <= self.done.ticks[each->stream]) {
            *each = self.uses[--self.use_count];
        } else if (each->start < start + memory.bytes && start < each->end) {
            model.faults +=
                each->reason ? each->reason != own_reason : each->tick > point->ticks[each->stream];
        }
    }
}

void model_check(const instep_stream *stream, instep_memory memory, const void *own_reason)
{
    // A graph may be replayed on any stream.
    check_behind(stream->capture ? &self.done : &((queue *)stream->stream)->end, memory,
                 own_reason);
}

// ---- The backend

static void count_event_call(const instep_device *device)
{
    model.driver_calls++;
    model.calls_in_captures += device->capture != NULL;
}

static instep_status open_queue(instep_device *device, void **stream)
{
    (void)device;
    queue *unused = self.queues;
    while (unused->is_open) {
        unused++;
    }
    // Only its own count goes on from the last stream in this place.
    const ptrdiff_t number = unused - self.queues;
    const int64_t ticks = unused->end.ticks[number];
    *unused = (queue){.is_open = true};
    unused->end.ticks[number] = ticks;
    *stream = unused;
    return INSTEP_OK;
}

static void close_queue(instep_device *device, void *stream)
{
    (void)device;
    ((queue *)stream)->is_open = false;
}

static instep_status open_device(instep_device *device, void *stream)
{
    (void)stream;
    device->largest_binding = device->backend->flat_addresses ? 0 : 3 * MIB;
    return open_queue(device, &device->stream);
}

static void close_device(instep_device *device)
{
    close_queue(device, device->stream);
}

static int64_t free_bytes(instep_device *device)
{
    return model_capacity - device->root->bytes_reserved;
}

static instep_status allocate(instep_device *device, int64_t bytes, void **handle)
{
    model.driver_calls++;
    if (bytes > free_bytes(device)) {
        return FAIL(INSTEP_ERROR_MEMORY, "the model is full");
    }
    model.buffers++;
    *handle = (void *)(uintptr_t)(++self.buffers_made << SPAN_BITS);
    return INSTEP_OK;
}

static void release(instep_device *device, void *handle)
{
    (void)device;
    model.driver_calls++;
    model.buffers--;
    check_behind(&self.done, (instep_memory){handle, 0, (int64_t)1 << SPAN_BITS}, NULL);
}

static instep_status record(instep_device *device, void **event)
{
    count_event_call(device);
    *event = *event ? *event : host_array(1, sizeof(vector_clock));
    *(vector_clock *)*event = ((queue *)device->stream)->end;
    return INSTEP_OK;
}

static instep_status reach(instep_device *device, void *event, bool *reached)
{
    model.driver_calls++;
    model.calls_in_captures += reached && device->capture;
    const vector_clock *point = event;
    bool is_done = true;
    for (int i = 0; i < MODEL_STREAMS; i++) {
        is_done &= point->ticks[i] <= self.done.ticks[i];
    }
    if (!reached || is_done || random_bits(&self.seed) % 8 == 0) {
        join(&self.done, point);
        is_done = true;
    }
    if (reached) {
        *reached = is_done || self.flaw == CALLS_ALL_REACHED;
    }
    return INSTEP_OK;
}

static void forget(instep_device *device, void *event)
{
    (void)device;
    free(event);
}

static instep_status follow(instep_device *device, void *event)
{
    count_event_call(device);
    if (self.flaw != IGNORES_WAITS) {
        join(&((queue *)device->stream)->end, event);
    }
    return INSTEP_OK;
}

instep_device *model_open(bool is_flat, model_flaw flaw, uint64_t seed)
{
    static backend_table table = {
        .id = INSTEP_BACKEND_CUDA,
        .open = open_device,
        .close = close_device,
        .allocate = allocate,
        .release = release,
        .free_bytes = free_bytes,
        .record = record,
        .reach = reach,
        .forget = forget,
        .follow = follow,
        .open_stream = open_queue,
        .close_stream = close_queue,
    };
    table.flat_addresses = is_flat;
    model = (model_counts){0};
    model_capacity = GIB;
    self.flaw = flaw;
    self.seed = seed;
    self.use_count = 0;
    const instep_device_info info = {.memory_bytes = GIB, .name = "the model"};
    instep_device *opened = NULL;
    setenv("INSTEP_POISON", "off", true);
    assert_ok(device_open(&table, &info, NULL, &opened));
    return opened;
}
