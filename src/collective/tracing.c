// One trace of all the ranks' profiles.
#include "collective/tracing.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/text.h"
#include "base/typed_path.h"
#include "collective/control.h"
#include "collective/mpi_calls.h"
#include "single/runtime/profiler/profiler.h"
#include "single/runtime/profiler/trace.h"

#include <stdlib.h>
#include <string.h>

static const char operation[] = "instep_world_write_trace";

// ---- Clocks

// How far this rank's clock is ahead of rank 0's. No rank leaves a meeting before all have come, so
// each meeting bounds that from both sides.
static instep_status find_lead(instep_world *world, double *lead)
{
    enum { MEETINGS = 16 };
    struct {
        double came;
        double left;
    } mine[MEETINGS], first[MEETINGS];
    for (int i = 0; i < MEETINGS; i++) {
        mine[i].came = clock_seconds();
        TRY(world_has_company(world) ? mpi_meet(world, world->control, operation, i) : INSTEP_OK);
        mine[i].left = clock_seconds();
    }
    memcpy(first, mine, sizeof first);
    TRY(control_broadcast(world, operation, 0, sizeof first, first));
    double least = -INFINITY;
    double most = INFINITY;
    for (int i = 0; i < MEETINGS; i++) {
        least = fmax(least, mine[i].came - first[i].left);
        most = fmin(most, mine[i].left - first[i].came);
    }
    // The ranks of one host have the very same clock.
    *lead = least <= 0 && most >= 0 ? 0 : (least + most) / 2;
    return INSTEP_OK;
}

// The trace's time starts with the first of the profiles.
static instep_status describe_rank(instep_world *world, double start, char **text)
{
    double lead = 0;
    TRY(find_lead(world, &lead));
    double earliest = start - lead;
    TRY(control_all_reduce(world, operation, INSTEP_MIN, 1, &earliest));
    char name[sizeof world->info.host + 32];
    FORMAT_TEXT(name, "rank %d on %s", world->info.rank, world->info.host);
    const trace_process process = {world->info.rank, name, start - lead - earliest};
    return control_agree(world, trace_describe(world->device, process, text));
}

// ---- Merging

// A piece at a time, so that rank 0 needs no more memory than the others. `written` is its own.
static instep_status pass_on(instep_world *world, int sender, const char *text, trace_file *file,
                             instep_status *written)
{
    const int rank = world->info.rank;
    int64_t bytes = rank == sender ? (int64_t)strlen(text) : 0;
    TRY(control_broadcast(world, operation, sender, sizeof bytes, &bytes));
    for (int64_t done = 0; done < bytes && (rank == sender || rank == 0);
         done += CONTROL_SCRATCH_BYTES) {
        const int length = (int)smaller(bytes - done, CONTROL_SCRATCH_BYTES);
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == sender) {
            memcpy(world->scratch, text + done, length);
            TRY(MPI_CALL(world, MPI_Isend, world->scratch, length, MPI_BYTE, 0, 0, world->control,
                         &request));
        } else {
            TRY(MPI_CALL(world, MPI_Irecv, world->scratch, length, MPI_BYTE, sender, 0,
                         world->control, &request));
        }
        TRY(mpi_wait_for_all(world, operation, 1, &request, length));
        if (rank == 0 && *written == INSTEP_OK) {
            *written = trace_file_add(file, world->scratch, length);
        }
    }
    return INSTEP_OK;
}

static instep_status merge(instep_world *world, const char *text, trace_file *file)
{
    instep_status written =
        world->info.rank == 0 ? trace_file_add(file, text, (int64_t)strlen(text)) : INSTEP_OK;
    for (int sender = 1; sender < world->info.ranks; sender++) {
        TRY(pass_on(world, sender, text, file, &written));
    }
    return written;
}

static instep_status prepare(const instep_world *world, const char *path, double *start,
                             trace_file *file)
{
    TRY(trace_find_start(world->device, start));
    return world->info.rank == 0 ? trace_file_begin(path, file) : INSTEP_OK;
}

instep_status instep_world_write_trace(instep_world *world, const char *path)
{
    TRY(world_check(world));
    double start = 0;
    trace_file file = {0};
    char *text = NULL;
    instep_status status = control_agree_in(world, operation, prepare(world, path, &start, &file));
    if (status == INSTEP_OK) {
        status = describe_rank(world, start, &text);
    }
    if (status != INSTEP_OK) {
        free(text);
        return trace_file_end(&file, status);
    }
    status = merge(world, text, &file);
    free(text);
    return control_agree(world, trace_file_end(&file, status));
}

// ---- INSTEP_PROFILE

typedef struct tracing {
    char path[PATH_MAX];
    finalize_hook ending;
    bool is_done;
} tracing;

// A file that cannot be written should be known now, and not after the job.
static instep_status read_path(const char *typed, tracing *self)
{
    TRY(typed_path_read("INSTEP_PROFILE", typed, self->path, sizeof self->path));
    const instep_status status = trace_check_path(self->path);
    return status == INSTEP_OK ? status
                               : FAIL(status, "INSTEP_PROFILE: %s", instep_error_message());
}

static instep_status stop_and_write(instep_world *world)
{
    TRY(world_check(world));
    instep_device *device = world->device;
    TRY(control_agree_in(world, operation,
                         profiler_is_running(device) ? instep_profiler_stop(device) : INSTEP_OK));
    TRY(instep_world_write_trace(world, world->tracing->path));
    const char *table = "";
    TRY(instep_profiler_get_table(device, &table));
    for (const char *end = NULL; world->info.rank == 0 && (end = strchr(table, '\n'));
         table = end + 1) {
        log_line(LOG_INFO, "%.*s", (int)(end - table), table);
    }
    return INSTEP_OK;
}

static void finish(void *context)
{
    instep_world *world = context;
    if (!world->tracing->is_done && stop_and_write(world) != INSTEP_OK && world->info.rank == 0) {
        log_line(LOG_WARN, "INSTEP_PROFILE gave no trace: %s", instep_error_message());
    }
    world->tracing->is_done = true;
}

static instep_status start(instep_world *world, const char *typed)
{
    TRY(NEW_ARRAY(world->tracing, 1));
    // Nothing is to be written for a world that fails to start.
    *world->tracing = (tracing){.ending = {.run = finish, .context = world}, .is_done = true};
    TRY(world->info.rank == 0 ? read_path(typed, world->tracing) : INSTEP_OK);
    TRY(instep_profiler_start(world->device, NULL));
    // A program may end MPI before it destroys its world.
    return world_has_company(world) ? mpi_add_hook(world, &world->tracing->ending) : INSTEP_OK;
}

// Null if no trace is wanted. "0" and "on" are not meant as the names of files.
static const char *wanted_file(void)
{
    bool is_on = false;
    if (environment_flag("INSTEP_PROFILE", &is_on) != INSTEP_OK) {
        return environment_text("INSTEP_PROFILE");
    }
    return is_on ? "instep-trace.json" : NULL;
}

instep_status tracing_open(instep_world *world)
{
    const char *typed = wanted_file();
    bool is_wanted = typed != NULL;
    TRY(control_broadcast(world, "start-up", 0, sizeof is_wanted, &is_wanted));
    if (is_wanted) {
        TRY(control_agree(world, start(world, typed ? typed : "")));
        world->tracing->is_done = false;
    }
    return INSTEP_OK;
}

void tracing_close(instep_world *world)
{
    if (world->tracing) {
        finish(world);
        mpi_remove_hook(&world->tracing->ending);
        free(world->tracing);
        world->tracing = NULL;
    }
}
