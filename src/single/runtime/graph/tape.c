#include "single/runtime/graph/tape.h"

#include "base/array.h"
#include "single/runtime/graph/parts.h"

#include <stdlib.h>
#include <string.h>

typedef struct operation {
    enum { UPLOAD, DOWNLOAD, COPY, FILL, LAUNCH } kind;
    instep_memory source;
    instep_memory target;
    void *host;
    uint8_t value;

    const kernel_code *code;
    void *built;
    int64_t groups;
    kernel_arguments arguments;
    char *copies; // Of what the arguments point to.
} operation;

typedef struct tape {
    operation *operations;
    int64_t count;
    int64_t capacity;
} tape;

// ---- Writing

static instep_status append(instep_stream *stream, operation next)
{
    tape *self = stream->capture->kept;
    const instep_status status =
        CAPTURE_APPEND(self->operations, self->count, self->capacity, &next);
    if (status != INSTEP_OK) {
        free(next.copies);
    }
    return status;
}

instep_status tape_upload(instep_stream *stream, const void *source, instep_memory target)
{
    return append(stream, (operation){UPLOAD, .host = (void *)source, .target = target});
}

instep_status tape_download(instep_stream *stream, instep_memory source, void *target)
{
    return append(stream, (operation){DOWNLOAD, .source = source, .host = target});
}

instep_status tape_copy(instep_stream *stream, instep_memory source, instep_memory target)
{
    return append(stream, (operation){COPY, .source = source, .target = target});
}

instep_status tape_fill(instep_stream *stream, uint8_t value, instep_memory target)
{
    return append(stream, (operation){FILL, .value = value, .target = target});
}

instep_status tape_launch(instep_stream *stream, const kernel_code *code, void *built,
                          int64_t groups, const kernel_arguments *arguments)
{
    operation next = {LAUNCH, .code = code, .built = built, .groups = groups, *arguments};
    const size_t memory_bytes = (size_t)arguments->memory_count * sizeof(instep_memory);
    TRY(NEW_ARRAY(next.copies, (int64_t)(memory_bytes + arguments->parameter_bytes)));
    next.arguments.memories = memcpy(next.copies, arguments->memories, memory_bytes);
    next.arguments.parameters =
        memcpy(next.copies + memory_bytes, arguments->parameters, arguments->parameter_bytes);
    return append(stream, next);
}

// ---- The table

static instep_status tape_begin(instep_stream *stream, void **graph)
{
    (void)stream;
    *graph = calloc(1, sizeof(tape));
    return *graph ? INSTEP_OK : FAIL_NO_MEMORY();
}

static instep_status tape_end(instep_stream *stream, void *graph, int64_t *operations)
{
    (void)stream;
    *operations = ((const tape *)graph)->count;
    return INSTEP_OK;
}

static instep_status queue(instep_stream *stream, const operation *next)
{
    const backend_table *backend = stream->backend;
    switch (next->kind) {
    case UPLOAD:
        return backend->upload(stream, next->host, next->target);
    case DOWNLOAD:
        return backend->download(stream, next->source, next->host);
    case COPY:
        return backend->copy(stream, next->source, next->target);
    case FILL:
        return backend->fill(stream, next->value, next->target);
    default:
        return backend->launch(stream, next->code, next->built, next->groups, &next->arguments);
    }
}

static instep_status tape_replay(instep_stream *stream, void *graph)
{
    const tape *self = graph;
    for (int64_t i = 0; i < self->count; i++) {
        TRY(queue(stream, &self->operations[i]));
    }
    return INSTEP_OK;
}

static void tape_discard(void *graph)
{
    tape *self = graph;
    for (int64_t i = 0; i < self->count; i++) {
        free(self->operations[i].copies);
    }
    free(self->operations);
    free(self);
}

const graph_table tape_graphs = {tape_begin, tape_end, tape_replay, tape_discard};
