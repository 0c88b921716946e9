#include "shard/files/opened.h"

#include "base/array.h"
#include "base/sized.h"
#include "shard/storage/shard_reader.h"

#include <omp.h>
#include <stdlib.h>

static instep_status read_manifest(const char *path, instep_checkpoint *opened)
{
    char *text = NULL;
    int64_t bytes = 0;
    TRY(path_make_absolute(path, &opened->path));
    TRY(checkpoint_read_manifest(opened->path.text, &text, &bytes));
    const instep_status status = manifest_from_text(text, bytes, &opened->contents);
    free(text);
    if (status != INSTEP_OK) {
        return FAIL(status, "%s/" MANIFEST_FILE ": %s", opened->path.text, instep_error_message());
    }
    for (int32_t i = 0; i < opened->contents.shard_count; i++) {
        opened->bytes += opened->contents.shards[i].bytes;
    }
    return INSTEP_OK;
}

instep_status instep_checkpoint_open(const char *path, instep_checkpoint **checkpoint)
{
    REFUSE_NULL(checkpoint);
    *checkpoint = NULL;
    REFUSE_NULL(path);
    TRY(NEW_ARRAY(*checkpoint, 1));
    const instep_status status = read_manifest(path, *checkpoint);
    if (status != INSTEP_OK) {
        instep_checkpoint_close(*checkpoint);
        *checkpoint = NULL;
    }
    return status;
}

void instep_checkpoint_close(instep_checkpoint *checkpoint)
{
    if (checkpoint) {
        manifest_free(&checkpoint->contents);
        free(checkpoint->description);
        free(checkpoint);
    }
}

instep_status instep_checkpoint_get_info(const instep_checkpoint *checkpoint,
                                         instep_checkpoint_info *info)
{
    REFUSE_NULL(checkpoint);
    const manifest *contents = &checkpoint->contents;
    const instep_checkpoint_info ours = {
        .step = contents->step,
        .saved_at = contents->saved_at,
        .bytes = checkpoint->bytes,
        .ranks = contents->shard_count,
        .tensors = contents->parameter_count,
    };
    return SIZED_WRITE(instep_checkpoint_info, &ours, info);
}

instep_status instep_checkpoint_verify(const instep_checkpoint *checkpoint)
{
    REFUSE_NULL(checkpoint);
    const manifest *contents = &checkpoint->contents;
    shard_reader *reader = NULL;
    instep_status status =
        shard_reader_open(checkpoint->path.text, contents, omp_get_max_threads(), &reader);
    for (int32_t i = 0; status == INSTEP_OK && i < contents->shard_count; i++) {
        status = shard_reader_verify_shard(reader, i);
    }
    shard_reader_close(reader);
    return status;
}
