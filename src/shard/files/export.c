// The shards are read in their own order, one at a time, and each piece is written to its place in
// the new file. In that file's order, every tensor would go through all the shards.
#include "base/arithmetic.h"
#include "base/array.h"
#include "base/sized.h"
#include "shard/files/new_file.h"
#include "shard/files/opened.h"
#include "shard/storage/masters.h"
#include "shard/storage/shard_pieces.h"

#include "rounding.h"
#include "update/tables.h"

#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH_ELEMENTS = 1 << 20 };

// What becomes of a parameter.
typedef struct exported {
    int32_t array;
    int type;
    bool is_copied; // Byte for byte.
    int64_t offset; // In the data. A copy for each further name follows.
} exported;

typedef struct export_job {
    const manifest *contents;
    instep_export_options options;
    instep_export_result result;
    exported *targets;
    header_draft header;
    shard_reader *reader;
    new_file file;
    double *values; // These two have room for a batch.
    double *converted;
} export_job;

// ---- The header

static bool is_floating(int format)
{
    return format == FP64 || format == FP32 || is_half(format);
}

// As when it is swapped in: before the first step with a decay, the array holds no average.
static const saved_array *find_average(const saved_parameter *owner)
{
    const saved_array *average = saved_array_find(owner, "average");
    const named_number *is_averaging = number_list_find(&owner->counters, "is_averaging");
    const bool is_usable = average && is_averaging && is_averaging->value != 0 &&
                           is_floating(average->format) &&
                           average->elements == owner->arrays[0].elements;
    return is_usable ? average : NULL;
}

static instep_status choose_arrays(export_job *job)
{
    const int asked = (int)job->options.dtype;
    for (int32_t i = 0; i < job->contents->parameter_count; i++) {
        const saved_parameter *owner = &job->contents->parameters[i];
        const saved_array *average = job->options.takes_average ? find_average(owner) : NULL;
        const saved_array *source = average ? average : owner->arrays;
        const bool is_joined = asked && !average && saved_array_find(owner, REMAINDER_ARRAY);
        const int type = asked ? asked : owner->arrays[0].format;
        job->targets[i] = (exported){(int32_t)(source - owner->arrays), type,
                                     .is_copied = type == source->format && !is_joined};
        job->result.tensors += owner->name_count;
        job->result.averaged += average ? owner->name_count : 0;
    }
    if (job->options.takes_average && job->result.averaged == 0) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "the checkpoint has no average of the weights: its last step had no ema_decay");
    }
    return INSTEP_OK;
}

static instep_status add_to_header(const saved_parameter *owner, exported *target,
                                   header_draft *header)
{
    file_tensor added = {.type = file_type_of(target->type),
                         .dims = owner->dims,
                         .bytes = saved_bytes(target->type, owner->arrays[0].elements)};
    memcpy(added.shape, owner->shape, sizeof added.shape);
    target->offset = header->data_bytes;
    for (int32_t i = 0; i < owner->name_count; i++) {
        added.name = owner->names[i];
        TRY(header_draft_add(header, &added));
    }
    return INSTEP_OK;
}

// Wide types come first, so that all are aligned.
static instep_status draft_header(export_job *job)
{
    TRY(header_draft_begin(&job->header, "{\"format\":\"pt\"}"));
    for (int size = format_size(FP64); size >= format_size(FP16); size /= 2) {
        for (int32_t i = 0; i < job->contents->parameter_count; i++) {
            if (format_size(job->targets[i].type) == size) {
                TRY(add_to_header(&job->contents->parameters[i], &job->targets[i], &job->header));
            }
        }
    }
    TRY(header_draft_end(&job->header));
    job->result.bytes = job->header.bytes + job->header.data_bytes;
    return INSTEP_OK;
}

// ---- The data

// Returns how many overflowed.
static int64_t round_values(int type, const double *values, int64_t count, void *rounded)
{
    int64_t overflowed = 0;
    for (int64_t i = 0; i < count; i++) {
        store_float(type, rounded, i, load_element(FP64, type, values, i));
        overflowed += isinf(load_float(type, rounded, i)) && isfinite(values[i]);
    }
    return overflowed;
}

static instep_status read_batch(export_job *job, array_range range)
{
    const exported *target = &job->targets[range.parameter];
    if (target->is_copied) {
        return shard_reader_read(job->reader, range, job->converted);
    }
    double *values = target->type == FP64 ? job->converted : job->values;
    TRY(range.array == 0 ? saved_masters_read(job->reader, job->contents, range.parameter,
                                              range.begin, range.elements, values)
                         : saved_values_read(job->reader, job->contents, range, values));
    if (target->type != FP64) {
        job->result.overflowed +=
            round_values(target->type, values, range.elements, job->converted);
    }
    return INSTEP_OK;
}

static instep_status export_piece(export_job *job, const shard_piece *piece)
{
    const saved_parameter *owner = &job->contents->parameters[piece->parameter];
    const exported *target = &job->targets[piece->parameter];
    const int64_t size = format_size(target->type);
    for (int64_t done = 0; done < piece->elements; done += BATCH_ELEMENTS) {
        const array_range batch = {piece->parameter, piece->array, piece->begin + done,
                                   smaller(piece->elements - done, BATCH_ELEMENTS)};
        TRY(read_batch(job, batch));
        for (int32_t name = 0; name < owner->name_count; name++) {
            const int64_t before = name * owner->arrays[0].elements + batch.begin;
            TRY(new_file_write_at(&job->file, job->header.bytes + target->offset + before * size,
                                  job->converted, batch.elements * size));
        }
    }
    return INSTEP_OK;
}

static instep_status export_shard(export_job *job, int32_t shard)
{
    TRY(shard_reader_check_shard(job->reader, shard));
    shard_piece *pieces = NULL;
    int64_t count = 0;
    instep_status status = shard_list_pieces(job->contents, shard, &pieces, &count);
    for (int64_t i = 0; status == INSTEP_OK && i < count; i++) {
        const shard_piece *piece = &pieces[i];
        if (piece->parameter >= 0 && piece->array == job->targets[piece->parameter].array) {
            status = export_piece(job, piece);
        }
    }
    free(pieces);
    return status;
}

static instep_status run(export_job *job, const char *checkpoint, const char *file)
{
    TRY(NEW_ARRAY(job->targets, job->contents->parameter_count));
    TRY(NEW_ARRAY(job->values, BATCH_ELEMENTS));
    TRY(NEW_ARRAY(job->converted, BATCH_ELEMENTS));
    TRY(choose_arrays(job));
    TRY(draft_header(job));
    const int threads = job->options.threads ? job->options.threads : omp_get_max_threads();
    TRY(shard_reader_open(checkpoint, job->contents, threads, &job->reader));
    TRY(new_file_begin(file, job->options.overwrites, &job->file));
    instep_status status = new_file_write_at(&job->file, 0, job->header.text, job->header.bytes);
    for (int32_t i = 0; status == INSTEP_OK && i < job->contents->shard_count; i++) {
        status = export_shard(job, i);
    }
    return new_file_end(&job->file, status);
}

static instep_status read_options(const instep_export_options *given, instep_export_options *ours)
{
    TRY(SIZED_READ(instep_export_options, given, ours));
    if (ours->dtype != INSTEP_DTYPE_DEFAULT && !is_floating((int)ours->dtype)) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "weights are exported as fp64, fp32, bf16 or fp16, and `dtype` is %s",
                    instep_dtype_name(ours->dtype));
    }
    return ours->threads >= 0 ? INSTEP_OK
                              : FAIL(INSTEP_ERROR_ARGUMENT, "`threads` is %d", ours->threads);
}

instep_status instep_checkpoint_export(const instep_checkpoint *checkpoint, const char *file,
                                       const instep_export_options *options,
                                       instep_export_result *result)
{
    REFUSE_NULL(checkpoint);
    REFUSE_NULL(file);
    export_job job = {.contents = &checkpoint->contents};
    TRY(read_options(options, &job.options));
    // A result of a bad size is refused before there is a file.
    TRY(result ? SIZED_WRITE(instep_export_result, &job.result, result) : INSTEP_OK);
    const instep_status status = run(&job, checkpoint->path.text, file);
    shard_reader_close(job.reader);
    free(job.header.text);
    free(job.targets);
    free(job.values);
    free(job.converted);
    TRY(status);
    return result ? SIZED_WRITE(instep_export_result, &job.result, result) : INSTEP_OK;
}
