#include "single/backend/webgpu/launch.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "single/backend/webgpu/bindings.h"
#include "single/backend/webgpu/precautions.h"

#include <inttypes.h>
#include <stdlib.h>

// The prelude's instep_dispatch.
typedef struct dispatch_note {
    uint32_t first_bytes[MAX_KERNEL_MEMORIES];
    uint32_t byte_counts[MAX_KERNEL_MEMORIES];
    uint32_t first_group;
    uint32_t row_groups;
    uint32_t group_count;
    uint32_t padding;
} dispatch_note;

// The bindings of group 1, and their sizes.
enum { NOTE_PARAMETERS, NOTE_DISPATCH, NOTE_KINDS };
static const uint64_t note_sizes[NOTE_KINDS] = {LONGEST_NOTE, sizeof(dispatch_note)};

// WebGPU's least limit on a side of the grid, and its greatest on a uniform's alignment.
enum { ROW_GROUPS = 65535, NOTE_ALIGNMENT = 256 };

// A launch of so many groups outlasts a submission, and so does not wait for its batch to fill.
enum { LONG_LAUNCH_GROUPS = 8192 };

struct webgpu_kernel {
    char entry[128];
    binding_list bindings;
    WGPUBindGroupLayout layout;
    WGPUComputePipeline pipeline;
};

static const WGPUBufferBindingLayout storage = {.type = WGPUBufferBindingType_Storage};

static WGPUBindGroupLayoutEntry layout_entry(uint32_t binding, WGPUBufferBindingLayout buffer)
{
    return (WGPUBindGroupLayoutEntry){
        .binding = binding, .visibility = WGPUShaderStage_Compute, .buffer = buffer};
}

static instep_status make_layout(WGPUDevice device, const WGPUBindGroupLayoutEntry *entries,
                                 int count, WGPUBindGroupLayout *layout)
{
    const WGPUBindGroupLayoutDescriptor descriptor = {.entryCount = count, .entries = entries};
    *layout = wgpu.wgpuDeviceCreateBindGroupLayout(device, &descriptor);
    return wgpu_take_error();
}

static instep_status make_group(WGPUDevice device, WGPUBindGroupLayout layout,
                                const WGPUBindGroupEntry *entries, int count, WGPUBindGroup *group)
{
    const WGPUBindGroupDescriptor descriptor = {
        .layout = layout, .entryCount = count, .entries = entries};
    *group = wgpu.wgpuDeviceCreateBindGroup(device, &descriptor);
    return wgpu_take_error();
}

instep_status launcher_open(webgpu_launcher *self, webgpu_queue *queue)
{
    self->queue = queue;
    TRY(queue_new_buffer(queue, MEMORY_USAGE, LONGEST_NOTE, &self->nowhere));
    const WGPUBindGroupLayoutEntry only = layout_entry(0, storage);
    TRY(make_layout(queue->device, &only, 1, &self->one_buffer));
    WGPUBindGroupLayoutEntry kinds[NOTE_KINDS];
    WGPUBindGroupEntry entries[NOTE_KINDS];
    for (uint32_t i = 0; i < NOTE_KINDS; i++) {
        kinds[i] = layout_entry(i, (WGPUBufferBindingLayout){.type = WGPUBufferBindingType_Uniform,
                                                             .hasDynamicOffset = true,
                                                             .minBindingSize = note_sizes[i]});
        entries[i] =
            (WGPUBindGroupEntry){.binding = i, .buffer = queue->note_buffer, .size = note_sizes[i]};
    }
    TRY(make_layout(queue->device, kinds, NOTE_KINDS, &self->note_layout));
    return make_group(queue->device, self->note_layout, entries, NOTE_KINDS, &self->notes);
}

void launcher_close(webgpu_launcher *self)
{
    WGPU_RELEASE(BindGroup, self->notes);
    WGPU_RELEASE(BindGroupLayout, self->note_layout);
    WGPU_RELEASE(BindGroupLayout, self->one_buffer);
    WGPU_RELEASE(Buffer, self->nowhere);
}

void launcher_touch(const webgpu_launcher *self, WGPUBuffer buffer)
{
    const WGPUBindGroupEntry entry = {.buffer = buffer, .size = BUFFER_PADDING};
    const WGPUBindGroupDescriptor descriptor = {
        .layout = self->one_buffer, .entryCount = 1, .entries = &entry};
    wgpu.wgpuBindGroupRelease(wgpu.wgpuDeviceCreateBindGroup(self->queue->device, &descriptor));
}

// ---- Building

static instep_status lay_out_memories(const webgpu_launcher *self, webgpu_kernel *fresh)
{
    const binding_list *bindings = &fresh->bindings;
    const uint32_t most = self->queue->limits.maxStorageBuffersPerShaderStage;
    if ((uint32_t)bindings->count > most) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "it has %d bindings, and the device allows %u",
                    bindings->count, most);
    }
    WGPUBindGroupLayoutEntry entries[MAX_BINDINGS];
    for (int i = 0; i < bindings->count; i++) {
        entries[i] = layout_entry(bindings->numbers[i], storage);
    }
    return make_layout(self->queue->device, entries, bindings->count, &fresh->layout);
}

// wgpu takes on trust that text is UTF-8. A comment in another encoding does no harm this way.
static void make_utf8(char *text)
{
    while (*text) {
        const int bytes = (unsigned char)*text < 0x80 ? 1 : printable_bytes(text);
        if (bytes == 0) {
            *text = '?';
        }
        text += bytes;
    }
}

// Whatever is made from something invalid is invalid too, and the first error is the one kept.
static instep_status compile(const webgpu_launcher *self, char *text, webgpu_kernel *fresh)
{
    WGPUDevice device = self->queue->device;
    TRY(wgsl_check_expressions(text));
    TRY(lay_out_memories(self, fresh));
    make_utf8(text);
    make_utf8(fresh->entry);
    const WGPUShaderSourceWGSL source = {{.sType = WGPUSType_ShaderSourceWGSL}, wgpu_string(text)};
    WGPUShaderModule module = wgpu.wgpuDeviceCreateShaderModule(
        device, &(WGPUShaderModuleDescriptor){&source.chain, wgpu_string(fresh->entry)});
    const WGPUBindGroupLayout groups[] = {fresh->layout, self->note_layout};
    WGPUPipelineLayout layout = wgpu.wgpuDeviceCreatePipelineLayout(
        device, &(WGPUPipelineLayoutDescriptor){.bindGroupLayoutCount = COUNT_OF(groups),
                                                .bindGroupLayouts = groups});
    const WGPUComputePipelineDescriptor descriptor = {
        .layout = layout, .compute = {.module = module, .entryPoint = wgpu_string(fresh->entry)}};
    fresh->pipeline = wgpu.wgpuDeviceCreateComputePipeline(device, &descriptor);
    WGPU_RELEASE(PipelineLayout, layout);
    WGPU_RELEASE(ShaderModule, module);
    return wgpu_take_error();
}

instep_status launcher_build(const webgpu_launcher *self, const kernel_code *code,
                             webgpu_kernel **built)
{
    TRY(NEW_ARRAY(*built, 1));
    COPY_TEXT((*built)->entry, code->entry);
    char *text = NULL;
    instep_status status = bindings_read(
        code->text, self->queue->limits.maxComputeWorkgroupStorageSize, &(*built)->bindings, &text);
    status = status == INSTEP_OK ? compile(self, text, *built) : status;
    free(text);
    return status == INSTEP_OK
               ? INSTEP_OK
               : FAIL(status, "could not build %s: %s", code->entry, instep_error_message());
}

void launcher_discard(webgpu_kernel *built)
{
    if (built) {
        WGPU_RELEASE(ComputePipeline, built->pipeline);
        WGPU_RELEASE(BindGroupLayout, built->layout);
        free(built);
    }
}

// ---- Launching

// Finds the part of a buffer to bind for a memory, and notes where the memory is in it.
static instep_status frame_memory(const instep_device *root, instep_memory memory, int index,
                                  WGPUBindGroupEntry *entry, dispatch_note *note)
{
    if (memory.bytes > root->largest_binding) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED,
                    "its memory %d has %" PRId64 " bytes, and a WebGPU kernel reaches %" PRId64
                    " on this device: launch it on parts",
                    index, memory.bytes, root->largest_binding);
    }
    const int64_t size = memory.handle ? (int64_t)wgpu.wgpuBufferGetSize(memory.handle) : 0;
    const int64_t bytes =
        memory.bytes > 0 ? memory.bytes : smaller(size - memory.offset, root->largest_binding);
    if (memory.handle && bytes > 0) {
        const int64_t skew = memory.offset % root->binding_alignment;
        entry->buffer = memory.handle;
        entry->offset = memory.offset - skew;
        entry->size = round_up(skew + bytes, BUFFER_PADDING);
        note->first_bytes[index] = (uint32_t)skew;
        note->byte_counts[index] = (uint32_t)bytes;
    }
    return INSTEP_OK;
}

static instep_status bind_memories(const webgpu_launcher *self, const instep_device *root,
                                   const webgpu_kernel *launched, const kernel_arguments *arguments,
                                   dispatch_note *note, WGPUBindGroup *group)
{
    WGPUBindGroupEntry entries[MAX_BINDINGS];
    const binding_list *bindings = &launched->bindings;
    for (int i = 0; i < bindings->count; i++) {
        const int index = (int)bindings->numbers[i] % MAX_KERNEL_MEMORIES;
        if (index >= arguments->memory_count) {
            return FAIL(INSTEP_ERROR_ARGUMENT,
                        "it declares @binding(%u), but was given %d memories", bindings->numbers[i],
                        arguments->memory_count);
        }
        entries[i] = (WGPUBindGroupEntry){
            .binding = bindings->numbers[i], .buffer = self->nowhere, .size = LONGEST_NOTE};
        TRY(frame_memory(root, arguments->memories[index], index, &entries[i], note));
    }
    return make_group(self->queue->device, launched->layout, entries, bindings->count, group);
}

// Whole rows of the grid go first and the rest after them, so that no group is spare.
static instep_status dispatch(const webgpu_launcher *self, const webgpu_kernel *launched,
                              WGPUBindGroup memories, const kernel_arguments *arguments,
                              dispatch_note note)
{
    webgpu_queue *queue = self->queue;
    const int64_t parameter_room = round_up((int64_t)arguments->parameter_bytes, NOTE_ALIGNMENT);
    TRY(queue_admit(queue, (command_needs){.note_bytes = parameter_room + 2L * NOTE_ALIGNMENT}));
    WGPUComputePassEncoder pass = queue_pass(queue);
    wgpu.wgpuComputePassEncoderSetPipeline(pass, launched->pipeline);
    wgpu.wgpuComputePassEncoderSetBindGroup(pass, 0, memories, 0, NULL);
    uint32_t places[NOTE_KINDS];
    places[NOTE_PARAMETERS] =
        queue_add_note(queue, arguments->parameters, arguments->parameter_bytes);
    while (note.first_group < note.group_count) {
        const uint32_t left = note.group_count - note.first_group;
        note.row_groups = (uint32_t)smaller(left, ROW_GROUPS);
        const uint32_t rows = left / note.row_groups;
        places[NOTE_DISPATCH] = queue_add_note(queue, &note, sizeof note);
        wgpu.wgpuComputePassEncoderSetBindGroup(pass, 1, self->notes, NOTE_KINDS, places);
        wgpu.wgpuComputePassEncoderDispatchWorkgroups(pass, note.row_groups, rows, 1);
        note.first_group += rows * note.row_groups;
    }
    return note.group_count >= LONG_LAUNCH_GROUPS ? queue_submit(queue) : INSTEP_OK;
}

static instep_status check_sizes(int64_t groups, const kernel_arguments *arguments)
{
    const int64_t most_groups = (int64_t)ROW_GROUPS * ROW_GROUPS;
    if (groups > most_groups) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "%" PRId64 " groups are more than WebGPU's %" PRId64,
                    groups, most_groups);
    }
    if (arguments->parameter_bytes > LONGEST_NOTE) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "its parameters have %zu bytes, and %d are allowed",
                    arguments->parameter_bytes, LONGEST_NOTE);
    }
    return INSTEP_OK;
}

instep_status launcher_launch(const webgpu_launcher *self, const instep_device *root,
                              const webgpu_kernel *launched, int64_t groups,
                              const kernel_arguments *arguments)
{
    dispatch_note note = {.group_count = (uint32_t)groups};
    WGPUBindGroup memories = NULL;
    instep_status status = check_sizes(groups, arguments);
    if (status == INSTEP_OK) {
        status = bind_memories(self, root, launched, arguments, &note, &memories);
    }
    if (status == INSTEP_OK) {
        status = dispatch(self, launched, memories, arguments, note);
    }
    WGPU_RELEASE(BindGroup, memories);
    return status == INSTEP_OK
               ? INSTEP_OK
               : FAIL(status, "could not launch %s: %s", launched->entry, instep_error_message());
}
