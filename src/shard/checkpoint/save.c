// A save. Every rank writes and syncs its own file in a partial checkpoint; rank 0 then collects
// their checksums, and commits. After each stage the ranks agree, on a line of their own, so the
// stages can as well run on a thread while training goes on.
#include "shard/checkpoint/save.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/fingerprint.h"
#include "base/log.h"
#include "base/signals.h"
#include "base/sized.h"
#include "collective/control.h"
#include "shard/checkpoint/image.h"
#include "shard/checkpoint/keeper.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define OPERATION "a save"

enum { DEFAULT_KEEP = 3 };

// What rank 0 tells the others.
typedef struct save_order {
    uint64_t identity;
    int64_t blob_bytes;
    int32_t keep;
    int32_t is_asynchronous;
} save_order;

// What each rank says of its file. The checksums follow.
typedef struct shard_summary {
    int64_t shard;
    int64_t bytes;
} shard_summary;

typedef struct save_job {
    instep_optimizer *optimizer; // With a snapshot, only its keeper is used.
    instep_world *line;
    save_order order;
    path_text folder;
    number_range damaged;
    shard_image image;
    const char *snapshot; // Or null.

    folder_entry begun;
    uint64_t *own_checksums;
    shard_summary *summaries; // For each rank.
    uint64_t *checksums;      // For each rank, as many as the largest file has.

    pthread_t thread;
    bool has_thread;
    failure outcome;
} save_job;

static void job_free(save_job *job)
{
    if (job) {
        shard_image_free(&job->image);
        free(job->own_checksums);
        free(job->summaries);
        free(job->checksums);
        free(job);
    }
}

static manifest *contents_of(save_job *job)
{
    return &job->image.described.contents;
}

// ---- The stages

static instep_status share_sizes(save_job *job, int64_t *most_chunks)
{
    instep_world *line = job->line;
    const shard_summary own = {job->image.described.shard, job->image.layout.bytes};
    TRY(control_agree(line, NEW_ARRAY(job->summaries, line->info.ranks)));
    TRY(control_all_gather(line, OPERATION, line->control, sizeof own, &own, job->summaries));
    for (int rank = 0; rank < line->info.ranks; rank++) {
        *most_chunks = larger(*most_chunks,
                              divide_up(job->summaries[rank].bytes, contents_of(job)->chunk_bytes));
    }
    return INSTEP_OK;
}

static instep_status write_shard(save_job *job, int64_t most_chunks)
{
    TRY(NEW_ARRAY(job->own_checksums, most_chunks));
    TRY(NEW_ARRAY(job->checksums, most_chunks * job->line->info.ranks));
    path_text checkpoint;
    path_text path;
    TRY(path_join(job->folder.text, job->begun.name, &checkpoint));
    TRY(shard_path(checkpoint.text, job->image.described.shard, &path));
    const int64_t bytes = job->image.layout.bytes;
    shard_writer *writer = NULL;
    const instep_status opened = shard_writer_open(path.text, bytes, contents_of(job)->chunk_bytes,
                                                   job->own_checksums, &writer);
    if (opened != INSTEP_OK) {
        const bool is_unseen = access(checkpoint.text, F_OK) != 0;
        return FAIL(opened, "%s%s", instep_error_message(),
                    is_unseen ? "; all ranks must save to one folder, on a file system that they "
                                "share"
                              : "");
    }
    return shard_writer_close(
        writer, job->snapshot ? shard_writer_append(writer, job->snapshot, bytes)
                              : shard_image_stream(job->optimizer, &job->image, writer));
}

static instep_status commit(save_job *job, int64_t most_chunks)
{
    manifest *contents = contents_of(job);
    TRY(PILE_ARRAY(&contents->memory, contents->shards, contents->shard_count));
    for (int rank = 0; rank < contents->shard_count; rank++) {
        contents->shards[job->summaries[rank].shard] =
            (saved_shard){job->summaries[rank].bytes, job->checksums + rank * most_chunks};
    }
    char *text = NULL;
    int64_t bytes = 0;
    TRY(manifest_to_text(contents, &text, &bytes));
    const instep_status status = folder_commit(job->folder.text, &job->begun, text, bytes);
    free(text);
    TRY(status);
    folder_prune(job->folder.text, job->order.keep, job->damaged);
    return INSTEP_OK;
}

static instep_status fill_and_commit(save_job *job, int64_t most_chunks)
{
    instep_world *line = job->line;
    TRY(control_broadcast(line, OPERATION, 0, sizeof job->begun, &job->begun));
    TRY(control_agree(line, write_shard(job, most_chunks)));
    TRY(control_all_gather(line, OPERATION, line->control, most_chunks * (int64_t)sizeof(uint64_t),
                           job->own_checksums, job->checksums));
    return control_agree(line, line->info.rank == 0 ? commit(job, most_chunks) : INSTEP_OK);
}

static instep_status write_out(save_job *job)
{
    const bool is_first = job->line->info.rank == 0;
    int64_t most_chunks = 0;
    TRY(share_sizes(job, &most_chunks));
    TRY(control_agree(job->line,
                      is_first ? folder_begin(job->folder.text, contents_of(job)->step, &job->begun)
                               : INSTEP_OK));
    const instep_status status = fill_and_commit(job, most_chunks);
    if (status != INSTEP_OK && is_first) {
        folder_give_up(job->folder.text, &job->begun);
    }
    return status;
}

static instep_status blame_save(int64_t step, instep_status status)
{
    return status == INSTEP_OK ? INSTEP_OK
                               : FAIL(status, "the save after step %" PRId64 " failed: %s", step,
                                      instep_error_message());
}

static void *run(void *argument)
{
    save_job *job = argument;
    const double start = clock_seconds();
    const int64_t step = contents_of(job)->step;
    failure_keep(&job->outcome, blame_save(step, write_out(job)));
    const bool is_first = job->line->info.rank == 0;
    if (job->outcome.status == INSTEP_OK && is_first) {
        log_line(LOG_INFO, "saved step %" PRId64 " to %s in %.3g s", step, job->folder.text,
                 clock_seconds() - start);
    }
    // The caller may not ask for a long time.
    if (job->outcome.status != INSTEP_OK && job->snapshot && (is_first || job->line->lost)) {
        log_line(LOG_WARN, "%s", job->outcome.message);
    }
    return NULL;
}

// ---- Starting and finishing

static instep_status read_order(const instep_save_options *given, const char *folder,
                                instep_save_options *options, save_order *order)
{
    TRY(SIZED_READ(instep_save_options, given, options));
    if (!folder) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "the folder to save to is null");
    }
    if (options->keep < INSTEP_KEEP_ALL) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "keep is %d; it must be at least 1, 0 for the default, or INSTEP_KEEP_ALL",
                    options->keep);
    }
    if (options->blob_bytes < 0 || options->blob_bytes > INSTEP_MAX_BLOB_BYTES) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "blob_bytes is %" PRId64 "; it must be from 0 to %d",
                    options->blob_bytes, INSTEP_MAX_BLOB_BYTES);
    }
    if (options->blob_bytes > 0 && !options->blob) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "the blob is null, but blob_bytes is %" PRId64,
                    options->blob_bytes);
    }
    // It only has to tell saves apart.
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *order = (save_order){
        .identity = fingerprint_add(fingerprint_add(getpid(), now.tv_sec), now.tv_nsec),
        .blob_bytes = options->blob_bytes,
        .keep = options->keep == 0 ? DEFAULT_KEEP : options->keep,
        .is_asynchronous = options->asynchronous != 0,
    };
    return INSTEP_OK;
}

static bool can_use_thread(instep_optimizer *optimizer)
{
    const instep_world *world = optimizer->world;
    if (!world_has_company(world) || world->allows_threads) {
        return true;
    }
    if (!optimizer->keeper->warned_of_blocking && world->info.rank == 0) {
        log_line(LOG_WARN, "saves block, as an asynchronous one needs MPI_THREAD_MULTIPLE");
    }
    optimizer->keeper->warned_of_blocking = true;
    return false;
}

static void join(void *context)
{
    save_job *job = ((keeper *)context)->unfinished;
    if (job && job->has_thread) {
        pthread_join(job->thread, NULL);
        job->has_thread = false;
    }
}

// A program may end MPI before it destroys its optimizers, and while the thread still needs it.
static instep_status join_before_mpi_ends(keeper *kept)
{
    if (kept->ending.is_added || !world_has_company(kept->line)) {
        return INSTEP_OK;
    }
    kept->ending = (finalize_hook){.run = join, .context = kept};
    return mpi_add_hook(kept->line, &kept->ending);
}

// All that needs the caller's arguments; and for an asynchronous save, all that needs the device.
static instep_status prepare(instep_optimizer *optimizer, const char *folder, const void *blob,
                             save_order order, save_job **made)
{
    keeper *kept = optimizer->keeper;
    TRY(NEW_ARRAY(*made, 1));
    save_job *job = *made;
    job->optimizer = optimizer;
    job->line = kept->line;
    job->order = order;
    TRY(path_make_absolute(folder, &job->folder));
    TRY(job->line->info.rank == 0 ? keeper_lock(kept, job->folder.text) : INSTEP_OK);
    if (strcmp(job->folder.text, kept->searched.text) == 0) {
        job->damaged = kept->damaged;
    }
    TRY(live_settle(optimizer));
    TRY(shard_image_make(optimizer, order.identity, blob, order.blob_bytes, &job->image));
    if (order.is_asynchronous && can_use_thread(optimizer)) {
        TRY(join_before_mpi_ends(kept));
        TRY(shard_image_snapshot(optimizer, &job->image));
        job->snapshot = kept->staging.data;
    }
    return INSTEP_OK;
}

static instep_status finish(instep_optimizer *optimizer)
{
    save_job *job = optimizer->keeper ? optimizer->keeper->unfinished : NULL;
    if (!job) {
        return INSTEP_OK;
    }
    join(optimizer->keeper);
    const instep_status status = keeper_report(optimizer, failure_raise(&job->outcome));
    job_free(job);
    optimizer->keeper->unfinished = NULL;
    return status;
}

instep_status save_await(instep_optimizer *optimizer)
{
    const instep_status status = finish(optimizer);
    return optimizer->world->lost ? status : INSTEP_OK;
}

instep_status instep_optimizer_finish_save(instep_optimizer *optimizer)
{
    // A snapshot can still be saved after the device has failed.
    return optimizer ? finish(optimizer) : optimizer_check(optimizer);
}

instep_status instep_optimizer_save(instep_optimizer *optimizer, const char *folder,
                                    const instep_save_options *options)
{
    TRY(optimizer_check(optimizer));
    instep_save_options chosen = {0};
    save_order order = {0};
    TRY(keeper_meet(optimizer, OPERATION, read_order(options, folder, &chosen, &order),
                    sizeof order, &order));
    TRY(finish(optimizer));

    save_job *job = NULL;
    const instep_status status = control_agree(
        optimizer->keeper->line, prepare(optimizer, folder, chosen.blob, order, &job));
    if (status != INSTEP_OK) {
        job_free(job);
        return keeper_report(optimizer, blame_save(optimizer->step_number - 1, status));
    }
    optimizer->keeper->unfinished = job;
    // A rank that gets no thread does the same work now. The others cannot tell.
    job->has_thread = job->snapshot && signals_start_thread(&job->thread, run, job) == 0;
    if (!job->has_thread) {
        run(job);
    }
    return job->snapshot ? INSTEP_OK : finish(optimizer);
}
