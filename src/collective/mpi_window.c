// Ranks work in rounds. Each writes what it has for the others into its own lane, waits until all
// have done so, and copies or reduces straight out of theirs. Two lanes take turns, so one wait a
// round is enough: a rank that has come to a round has finished reading the one before.
#include "collective/mpi_window.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/environment.h"
#include "base/log.h"
#include "collective/control.h"
#include "collective/mpi_calls.h"
#include "collective/parts.h"
#include "collective/watchdog.h"
#include "single/update/sum_rows.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

enum { LANES = 2, CACHE_LINE_BYTES = 64, PAGE_BYTES = 4096 };

// What a rank brings to a round, beside the data.
typedef struct note {
    uint64_t call; // Every round is a meeting too.
    bool has_more; // For a later round of this swap.
} note;

// A rank's share of the window. Only that rank writes to it.
typedef struct desk {
    _Atomic int64_t round; // The last that it has come to.
    note notes[LANES];
    _Alignas(PAGE_BYTES) char lanes[];
} desk;

typedef struct neighbour {
    desk *desk;
    flow out; // What is left of a swap or an all-to-all.
    flow in;
} neighbour;

struct window {
    MPI_Win handle;
    MPI_Comm communicator;
    int rank;
    int ranks;
    neighbour *neighbours; // By rank, with this one.
    bool is_open;          // On every rank.
    int64_t slot_bytes;    // A lane has one slot for each rank.
    int64_t lane_bytes;
    int64_t round;
};

// ---- Rounds

static char *lane_of(const window *self, int rank)
{
    return self->neighbours[rank].desk->lanes + self->round % LANES * self->lane_bytes;
}

static char *slot_of(const window *self, int writer, int reader)
{
    return lane_of(self, writer) + reader * self->slot_bytes;
}

static note *note_of(const window *self, int rank)
{
    return &self->neighbours[rank].desk->notes[self->round % LANES];
}

// Each rank starts with another, so that they do not all read the same memory at once.
static int peer_at(const window *self, int distance)
{
    return (self->rank + distance) % self->ranks;
}

// `bytes` is what the others may still be copying.
static instep_status wait_for_all(window *self, instep_world *world, const char *operation,
                                  note mine, int64_t bytes)
{
    *note_of(self, self->rank) = mine;
    atomic_store_explicit(&self->neighbours[self->rank].desk->round, self->round,
                          memory_order_release);
    wait_clock waiting = wait_clock_start();
    bool are_alike = true;
    for (int distance = 1; distance < self->ranks; distance++) {
        const int peer = peer_at(self, distance);
        const desk *theirs = self->neighbours[peer].desk;
        while (atomic_load_explicit(&theirs->round, memory_order_acquire) < self->round) {
            // That rank may be waiting for a message of the caller's, which moves only within MPI.
            TRY(MPI_CALL(world, MPI_Iprobe, MPI_ANY_SOURCE, MPI_ANY_TAG, self->communicator,
                         &(int){0}, MPI_STATUS_IGNORE));
            TRY(mpi_pause(world, operation, &waiting, bytes));
        }
        are_alike &= note_of(self, peer)->call == mine.call;
    }
    return are_alike ? INSTEP_OK : world_lose_to_unlike_calls(world, operation);
}

// One exchange.
typedef struct sitting {
    window *through;
    const team *among;
    const exchange *job;
    note mine;
    int64_t first_round;
} sitting;

// The others will read `offered` bytes, all of them together.
static instep_status share_lane(const sitting *self, int64_t offered)
{
    window *through = self->through;
    // Until the first round is over, a rank may not have come to this exchange at all.
    const int64_t under_way = through->round > self->first_round ? through->lane_bytes : 0;
    TRY(wait_for_all(through, self->among->world, self->job->name, self->mine, under_way));
    self->among->world->bytes_sent += offered;
    return INSTEP_OK;
}

// ---- Exchanges

// Starts a round in which each rank gets these columns of its part.
static instep_status offer_columns(const sitting *self, columns wanted)
{
    window *through = self->through;
    const team *among = self->among;
    through->round++;
    int64_t offered = 0;
    for (int distance = 1; distance < among->ranks; distance++) {
        const int peer = peer_at(through, distance);
        const instep_memory theirs = source_columns(among, self->job, peer, wanted);
        TRY(device_download(among->device, theirs, slot_of(through, among->rank, peer)));
        offered += theirs.bytes;
    }
    return share_lane(self, offered);
}

// Leaves these columns of this rank's part complete, in the target.
static instep_status reduce_round(const sitting *self, columns wanted)
{
    const window *through = self->through;
    const team *among = self->among;
    TRY(offer_columns(self, wanted));
    const instep_memory result = target_columns(among, self->job, among->rank, wanted);
    TRY(device_copy(among->device, source_columns(among, self->job, among->rank, wanted), result));
    for (int distance = 1; distance < among->ranks; distance++) {
        TRY(combine(among, self->job, slot_of(through, peer_at(through, distance), among->rank),
                    memory_pointer(result), result.bytes));
    }
    return INSTEP_OK;
}

// Adds an all-to-all's parts straight out of the lanes, which saves copying them.
static instep_status run_sum(const sitting *self, part_sum *sum)
{
    const window *through = self->through;
    const team *among = self->among;
    const int64_t widening =
        instep_dtype_size(sum_type(sum->dtype)) / instep_dtype_size(sum->dtype);
    for (columns next = {0, through->slot_bytes}; next.offset < self->job->part_bytes;
         next.offset += next.bytes) {
        TRY(offer_columns(self, next));
        const instep_memory own = source_columns(among, self->job, among->rank, next);
        const instep_memory result =
            memory_part(sum->target, next.offset * widening, own.bytes * widening);
        for (int peer = 0; peer < among->ranks; peer++) {
            const instep_memory slot = {slot_of(through, peer, among->rank), 0, own.bytes};
            TRY(sum_rows(among->device, sum->dtype, peer == among->rank ? own : slot,
                         sum->keeps_target || peer > 0, result));
        }
    }
    sum->is_done = true;
    return INSTEP_OK;
}

static bool gives_to_all(const exchange *job, int rank)
{
    return job->kind != BROADCAST || rank == job->root;
}

// Spreads these columns from the target of each rank that has them.
static instep_status spread_round(const sitting *self, columns wanted)
{
    window *through = self->through;
    const team *among = self->among;
    through->round++;
    instep_memory own = {0};
    if (gives_to_all(self->job, among->rank)) {
        own = target_columns(among, self->job, among->rank, wanted);
    }
    TRY(device_download(among->device, own, lane_of(through, among->rank)));
    TRY(share_lane(self, own.bytes * (among->ranks - 1)));
    for (int distance = 1; distance < among->ranks; distance++) {
        const int peer = peer_at(through, distance);
        if (gives_to_all(self->job, peer)) {
            TRY(device_upload(among->device, lane_of(through, peer),
                              target_columns(among, self->job, peer, wanted)));
        }
    }
    return INSTEP_OK;
}

static instep_status run_in_columns(const sitting *self)
{
    const exchange *job = self->job;
    const bool reduces = job->kind == ALL_REDUCE || job->kind == REDUCE_SCATTER;
    const int64_t width = reduces ? self->through->slot_bytes : self->through->lane_bytes;
    const int64_t longest = longest_part(self->among, job);
    for (columns next = {0, width}; next.offset < longest; next.offset += width) {
        TRY(reduces ? reduce_round(self, next) : INSTEP_OK);
        TRY(job->kind != REDUCE_SCATTER ? spread_round(self, next) : INSTEP_OK);
    }
    return INSTEP_OK;
}

static instep_status flow_round(sitting *self, bool *any_has_more)
{
    window *through = self->through;
    const team *among = self->among;
    through->round++;
    int64_t offered = 0;
    self->mine.has_more = false;
    for (int distance = 1; distance < among->ranks; distance++) {
        const int peer = peer_at(through, distance);
        flow *rest = &through->neighbours[peer].out;
        const flow front = flow_split(rest, through->slot_bytes);
        TRY(flow_download(among->device, front, slot_of(through, among->rank, peer)));
        offered += front.bytes;
        self->mine.has_more |= rest->bytes > 0;
    }
    TRY(share_lane(self, offered));
    *any_has_more = self->mine.has_more;
    for (int distance = 1; distance < among->ranks; distance++) {
        const int peer = peer_at(through, distance);
        TRY(flow_upload(among->device, slot_of(through, peer, among->rank),
                        flow_split(&through->neighbours[peer].in, through->slot_bytes)));
        *any_has_more |= note_of(through, peer)->has_more;
    }
    return INSTEP_OK;
}

static instep_status run_flows(sitting *self)
{
    for (int peer = 0; peer < self->among->ranks; peer++) {
        self->through->neighbours[peer].out = flow_to(self->among, self->job, peer);
        self->through->neighbours[peer].in = flow_from(self->among, self->job, peer);
    }
    for (bool any_has_more = true; any_has_more;) {
        TRY(flow_round(self, &any_has_more));
    }
    return INSTEP_OK;
}

static instep_status meet(window *self, instep_world *world, const char *operation,
                          uint64_t details)
{
    self->round++;
    return wait_for_all(self, world, operation,
                        (note){.call = call_fingerprint(operation, details)}, 0);
}

instep_status window_run(window *through, const team *among, const exchange *job)
{
    TRY(world_check_not_lost(among->world, job->name));
    if (job->kind == MEETING) {
        return meet(through, among->world, job->name, job->fingerprint);
    }
    const note mine = {.call = call_fingerprint(job->name, job->fingerprint)};
    sitting self = {through, among, job, mine, through->round + 1};
    if (job->sum) {
        return run_sum(&self, job->sum);
    }
    TRY(copy_own_part(among, job));
    return job->kind == ALL_TO_ALL || job->kind == SWAP ? run_flows(&self) : run_in_columns(&self);
}

// ---- Start and end

// With a page to spare, as MPI does not say how it aligns a share.
static int64_t share_bytes(const window *self)
{
    return round_up((int64_t)sizeof(desk) + LANES * self->lane_bytes, PAGE_BYTES) + PAGE_BYTES;
}

static instep_status is_on_one_host(const team *among, bool *answer)
{
    instep_world *world = among->world;
    MPI_Group members = MPI_GROUP_NULL;
    MPI_Group local = MPI_GROUP_NULL;
    MPI_Group both = MPI_GROUP_NULL;
    int count = 0;
    TRY(MPI_CALL(world, MPI_Comm_group, among->joined->communicator, &members));
    TRY(MPI_CALL(world, MPI_Comm_group, world->node, &local));
    TRY(MPI_CALL(world, MPI_Group_intersection, members, local, &both));
    TRY(MPI_CALL(world, MPI_Group_size, both, &count));
    MPI_Group_free(&members);
    MPI_Group_free(&local);
    MPI_Group_free(&both);
    *answer = count == among->ranks;
    return INSTEP_OK;
}

// Leaves `planned` null if this rank's team is to have no window.
static instep_status plan_window(const team *among, window **planned)
{
    bool is_allowed = true;
    bool is_local = false;
    TRY(environment_flag("INSTEP_SHARED_MEMORY", &is_allowed));
    TRY(is_on_one_host(among, &is_local));
    if (!is_allowed || !is_local || among->ranks == 1 ||
        among->world->info.backend != INSTEP_BACKEND_CPU) {
        return INSTEP_OK;
    }
    const int64_t lines = among->world->options.message_bytes / among->ranks / CACHE_LINE_BYTES;
    const int64_t slot_bytes = larger(lines, 1) * CACHE_LINE_BYTES;
    TRY(NEW_ARRAY(*planned, 1));
    **planned = (window){.communicator = among->joined->communicator,
                         .rank = among->rank,
                         .ranks = among->ranks,
                         .slot_bytes = slot_bytes,
                         .lane_bytes = slot_bytes * among->ranks};
    return NEW_ARRAY((*planned)->neighbours, among->ranks);
}

// Where there is too little, Open MPI fails on one rank and leaves the others waiting; or it
// succeeds, and a later write raises SIGBUS.
static instep_status check_room(const instep_world *world, const window *self)
{
    // The host's other teams are making their windows too, and MPI's own segments grow with use.
    const int64_t for_mpi = 4 * MIB;
    const int64_t needed = world->info.local_ranks * (share_bytes(self) + for_mpi);
    struct statvfs room;
    if (statvfs("/dev/shm", &room) != 0) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE, "there is no /dev/shm");
    }
    // A file system without a limit has no blocks.
    const int64_t available = (int64_t)(room.f_bavail * room.f_frsize);
    if (room.f_blocks > 0 && available < needed) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE,
                    "/dev/shm has %" PRId64 " MiB free, and %d ranks need %" PRId64 " MiB",
                    available / MIB, world->info.local_ranks, divide_up(needed, MIB));
    }
    return INSTEP_OK;
}

static instep_status allocate(instep_world *world, window *self)
{
    char *share = NULL;
    watchdog dog;
    watchdog_start(&dog, world, "MPI_Win_allocate_shared");
    const int result = MPI_Win_allocate_shared(share_bytes(self), 1, MPI_INFO_NULL,
                                               self->communicator, &share, &self->handle);
    TRY(watchdog_stop(&dog, INSTEP_OK));
    if (result != MPI_SUCCESS) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE, "MPI_Win_allocate_shared failed");
    }
    TRY(MPI_CALL(world, MPI_Win_set_errhandler, self->handle, MPI_ERRORS_RETURN));
    for (int rank = 0; rank < self->ranks; rank++) {
        TRY(MPI_CALL(world, MPI_Win_shared_query, self->handle, rank, &(MPI_Aint){0}, &(int){0},
                     &share));
        self->neighbours[rank].desk = (desk *)(share + -(uintptr_t)share % PAGE_BYTES);
    }
    // Touching the pages claims them, and on this rank's NUMA node.
    memset(self->neighbours[self->rank].desk, 0, sizeof(desk) + LANES * self->lane_bytes);
    return INSTEP_OK;
}

static instep_status open_or_report(instep_world *world, window *self)
{
    instep_status status = control_agree(world, check_room(world, self));
    if (status == INSTEP_OK) {
        status = control_agree(world, allocate(world, self));
    }
    self->is_open = status == INSTEP_OK;
    if (status == INSTEP_ERROR_UNAVAILABLE && world->info.rank == 0) {
        log_line(LOG_WARN,
                 "using messages, which are slower than shared memory (INSTEP_SHARED_MEMORY): %s",
                 instep_error_message());
    }
    return status == INSTEP_ERROR_UNAVAILABLE ? INSTEP_OK : status;
}

instep_status window_open(const team *among, window **opened)
{
    instep_world *world = among->world;
    const instep_status planned = plan_window(among, opened);
    double suits_all = planned == INSTEP_OK && *opened;
    TRY(control_all_reduce(world, "start-up", INSTEP_MIN, 1, &suits_all));
    if (planned != INSTEP_OK || !*opened) {
        return planned;
    }
    TRY(suits_all != 0 ? open_or_report(world, *opened) : INSTEP_OK);
    if (!(*opened)->is_open) {
        window_close(world, *opened);
        *opened = NULL;
    }
    return INSTEP_OK;
}

// MPI_Win_free would wait for a missing rank for ever. A late rank passes the first meeting even if
// the others have given up on it since, hence the second.
static instep_status free_together(instep_world *world, window *self)
{
    TRY(meet(self, world, "instep_world_destroy", 0));
    TRY(meet(self, world, "instep_world_destroy", 0));
    watchdog dog;
    watchdog_start(&dog, world, "MPI_Win_free");
    MPI_Win_free(&self->handle);
    return watchdog_stop(&dog, INSTEP_OK);
}

void window_close(instep_world *world, window *closed)
{
    if (!closed) {
        return;
    }
    if (closed->is_open && mpi_is_running() && !device_has_failed(world->device) &&
        free_together(world, closed) != INSTEP_OK) {
        log_line(LOG_WARN, "shared memory was not freed: %s", instep_error_message());
    }
    free(closed->neighbours);
    free(closed);
}
