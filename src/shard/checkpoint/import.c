// Weights from a plain safetensors file. Every rank reads its header, and its own segments.
#include "base/array.h"
#include "base/text.h"
#include "collective/control.h"
#include "shard/checkpoint/conversion.h"
#include "shard/checkpoint/differences.h"
#include "shard/checkpoint/intake.h"
#include "shard/storage/safetensors.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct weight_file {
    const char *path;
    int descriptor;
    file_header header;
    const file_tensor **sources; // For each parameter; null if it gets nothing.
    const file_tensor *current;
} weight_file;

static bool suits(const parameter *owner, const file_tensor *source, differences *changes)
{
    if (!source) {
        differences_add(changes, owner->name, "is not in the file");
        return false;
    }
    if (source->dtype == INSTEP_DTYPE_DEFAULT) {
        differences_add(changes, owner->name,
                        "was saved in %s, and only F64, F32, BF16 and F16 can be imported",
                        shown(source->type).text);
        return false;
    }
    return differences_compare_shapes(changes, owner, source->dims, source->shape);
}

static instep_status open_and_match(const instep_optimizer *optimizer, intake *asked,
                                    weight_file *file)
{
    int64_t bytes = 0;
    TRY(file_open_plain(file->path, true, &file->descriptor, &bytes));
    TRY(file_header_read(file->descriptor, file->path, bytes, &file->header));
    // NOLINTNEXTLINE(bugprone-sizeof-expression): an array of pointers is meant.
    TRY(NEW_ARRAY(file->sources, optimizer->parameter_count));
    asked->result.unused = file->header.count;
    for (int32_t i = 0; i < optimizer->name_count; i++) {
        const parameter_name *name = optimizer->names[i];
        const file_tensor *found = file_header_find(&file->header, name->text);
        asked->result.unused -= found != NULL;
        if (!file->sources[name->parameter]) {
            file->sources[name->parameter] = found;
        }
    }
    differences changes = {0};
    for (int32_t i = 0; i < optimizer->parameter_count; i++) {
        if (!suits(optimizer->parameters[i], file->sources[i], &changes)) {
            file->sources[i] = NULL;
        }
    }
    asked->result.missing = changes.count;
    asked->result.loaded = optimizer->parameter_count - changes.count;
    return differences_raise(&changes, optimizer, file->path, asked->options.allows_changes);
}

static instep_status read_masters(void *context, int64_t begin, int64_t count, double *values)
{
    const weight_file *file = context;
    const int64_t size = instep_dtype_size(file->current->dtype);
    TRY(file_read_at(file->descriptor, file->path, file->current->offset + begin * size,
                     count * size, values));
    widen_to_doubles(file->current->dtype, values, count, values);
    return INSTEP_OK;
}

static instep_status copy(instep_optimizer *optimizer, weight_file *file)
{
    for (int32_t i = 0; i < optimizer->parameter_count; i++) {
        file->current = file->sources[i];
        if (file->current) {
            TRY(fused_step_forget_weights(optimizer->update, i));
            TRY(masters_convert(optimizer, optimizer->parameters[i], read_masters, file));
        }
    }
    return INSTEP_OK;
}

static instep_status import(instep_optimizer *optimizer, intake *asked, weight_file *file)
{
    TRY(control_agree(optimizer->keeper->line, open_and_match(optimizer, asked, file)));
    TRY(intake_spread(optimizer, copy(optimizer, file)));
    optimizer->keeper->loaded = asked->path;
    asked->result.path = optimizer->keeper->loaded.text;
    return INSTEP_OK;
}

instep_status instep_optimizer_import(instep_optimizer *optimizer, const char *file,
                                      const instep_load_options *options,
                                      instep_load_result *result)
{
    intake asked;
    TRY(intake_begin(optimizer, "an import", file, options, result, &asked));
    weight_file opened = {.path = asked.path.text, .descriptor = -1};
    const instep_status status = import(optimizer, &asked, &opened);
    if (opened.descriptor >= 0) {
        close(opened.descriptor);
    }
    file_header_free(&opened.header);
    free(opened.sources);
    return intake_end(optimizer, &asked, status, result);
}
