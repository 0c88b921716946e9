// Stamping spans on a stream, and pairing the stamps up again when they are read.
#include "single/runtime/profiler/nvtx.h"
#include "single/runtime/profiler/profiler.h"

#include <inttypes.h>
#include <stdlib.h>

// The caller's ranges, and the few spans of the library's own within them. One bit each.
enum { MOST_DEPTH = 64 };

// What a stamp stands for.
typedef struct edge {
    int32_t depth;
    bool is_end;
    bool is_busy_time; // This and the rest are a beginning's.
    int32_t entry;
    int64_t bytes;
    double time; // Once it has been read.
} edge;

typedef struct track {
    instep_stream *stream;
    profiler *owner;
    LIST_ENTRY(track) link;
    uint64_t tool_ranges[MOST_DEPTH];

    // Only a stop competes with the stream's own thread for it.
    pthread_mutex_t lock;
    stamp_ring ring; // Empty until the stream's first work in a profile.
    edge edges[RING_STAMPS];
    int32_t index; // In the ledger.
    // Sets of the open spans, by depth.
    uint64_t stamped;
    uint64_t working;
    uint64_t opaque;
    // Where the reading has come to.
    double time;
    edge beginnings[MOST_DEPTH];
} track;

static void count_untimed(profiler *owner, int count, instep_status cause)
{
    // A stream may close while another thread reads the stopped profile, which takes no lock.
    if (count == 0 && cause == INSTEP_OK) {
        return;
    }
    pthread_mutex_lock(&owner->ledger_lock);
    if (owner->ledger) {
        owner->ledger->summary.untimed += count;
    }
    if (owner->trouble.status == INSTEP_OK && cause != INSTEP_OK) {
        failure_keep(&owner->trouble, cause);
    }
    pthread_mutex_unlock(&owner->ledger_lock);
}

// ---- Reading

// A driver may give the time between two stamps as a float, so only neighbours are compared.
static instep_status read_edge(track *self)
{
    profiler *owner = self->owner;
    if (self->ring.oldest == 0) {
        TRY(stamp_seconds_between(self->stream, &owner->start.taken, &self->ring.stamps[0],
                                  &self->time));
    }
    int slot = 0;
    double seconds = 0;
    TRY(stamp_ring_read(self->stream, &self->ring, &slot, &seconds));
    self->time += seconds > 0 ? seconds : 0;
    const edge *read = &self->edges[slot];
    edge *begun = &self->beginnings[read->depth];
    if (!read->is_end) {
        *begun = *read;
        begun->time = self->time;
        return INSTEP_OK;
    }
    const ledger_record record = {begun->time, self->time - begun->time, begun->bytes, begun->entry,
                                  self->index};
    pthread_mutex_lock(&owner->ledger_lock);
    ledger_add(owner->ledger, record, begun->is_busy_time);
    pthread_mutex_unlock(&owner->ledger_lock);
    return INSTEP_OK;
}

static void drain(track *self)
{
    pthread_mutex_lock(&self->lock);
    instep_status status = INSTEP_OK;
    while (status == INSTEP_OK && stamp_ring_has_unread(&self->ring) &&
           !device_has_failed(self->stream)) {
        status = read_edge(self);
    }
    count_untimed(self->owner, __builtin_popcountll(self->stamped), status);
    self->ring.oldest = self->ring.next = 0;
    self->stamped = self->working = self->opaque = 0;
    pthread_mutex_unlock(&self->lock);
}

void tracks_drain(profiler *owner)
{
    pthread_mutex_lock(&owner->tracks_lock);
    for (track *each = LIST_FIRST(&owner->tracks); each; each = LIST_NEXT(each, link)) {
        drain(each);
    }
    pthread_mutex_unlock(&owner->tracks_lock);
}

// ---- A track's life

static void open_track(instep_stream *stream)
{
    track *self = calloc(1, sizeof *self);
    if (!self) {
        return;
    }
    self->stream = stream;
    self->owner = stream->root->profiler;
    pthread_mutex_init(&self->lock, NULL);
    pthread_mutex_lock(&self->owner->tracks_lock);
    LIST_INSERT_HEAD(&self->owner->tracks, self, link);
    pthread_mutex_unlock(&self->owner->tracks_lock);
    stream->track = self;
}

void track_close(instep_stream *stream)
{
    track *self = stream->track;
    if (!self) {
        return;
    }
    pthread_mutex_lock(&self->owner->tracks_lock);
    drain(self);
    LIST_REMOVE(self, link);
    pthread_mutex_unlock(&self->owner->tracks_lock);
    stamp_ring_forget(stream, &self->ring);
    pthread_mutex_destroy(&self->lock);
    free(self);
    stream->track = NULL;
}

// ---- Stamping

static instep_status add_edge(track *self, edge added)
{
    int slot = 0;
    TRY(stamp_ring_is_full(&self->ring) ? read_edge(self) : INSTEP_OK);
    TRY(stamp_ring_add(self->stream, &self->ring, &slot));
    self->edges[slot] = added;
    return INSTEP_OK;
}

static instep_status stamp_beginning(track *self, const work_span *what, int depth)
{
    const bool is_work = what->kind != INSTEP_WORK_RANGE;
    const bool is_first = self->ring.next == 0;
    edge beginning = {
        .depth = depth, .is_busy_time = is_work && !self->working, .bytes = what->bytes};
    // The first stamp only ties the track to the profile's start.
    TRY(is_first ? add_edge(self, (edge){0}) : INSTEP_OK);
    pthread_mutex_lock(&self->owner->ledger_lock);
    if (is_first) {
        self->index = ledger_add_stream(self->owner->ledger, self->stream->number);
    }
    beginning.entry = ledger_find_entry(self->owner->ledger, what);
    pthread_mutex_unlock(&self->owner->ledger_lock);
    // Reading the oldest after this stamp would hold up the work that it is to time.
    while (self->ring.next - self->ring.oldest >= RING_STAMPS - 1) {
        TRY(read_edge(self));
    }
    TRY(add_edge(self, beginning));
    self->stamped |= (uint64_t)1 << depth;
    self->working |= (uint64_t)is_work << depth;
    self->opaque |= (uint64_t)what->is_opaque << depth;
    return INSTEP_OK;
}

void span_begin(instep_stream *stream, const work_span *what)
{
    const int depth = stream->open_spans++;
    if (!stream->track) {
        open_track(stream);
    }
    track *self = stream->track;
    if (!self || depth >= MOST_DEPTH) {
        count_untimed(stream->root->profiler, profiler_is_running(stream), INSTEP_OK);
        return;
    }
    if (stream->root->watchers & WATCHER_TOOL) {
        self->tool_ranges[depth] = nvtx_begin(what);
    }
    pthread_mutex_lock(&self->lock);
    if (profiler_is_running(stream) && !stream->capture && !self->opaque) {
        const instep_status status = stamp_beginning(self, what, depth);
        if (status != INSTEP_OK) {
            count_untimed(self->owner, 1, status);
        }
    }
    pthread_mutex_unlock(&self->lock);
}

instep_status span_end(instep_stream *stream, instep_status status)
{
    const int depth = --stream->open_spans;
    track *self = stream->track;
    if (!self || depth >= MOST_DEPTH) {
        return status;
    }
    const uint64_t bit = (uint64_t)1 << depth;
    pthread_mutex_lock(&self->lock);
    if (self->stamped & bit) {
        const bool can_stamp = status == INSTEP_OK && !stream->capture;
        const instep_status stamping =
            can_stamp ? add_edge(self, (edge){.depth = depth, .is_end = true}) : INSTEP_OK;
        if (!can_stamp || stamping != INSTEP_OK) {
            count_untimed(self->owner, 1, stamping);
        }
    }
    self->stamped &= ~bit;
    self->working &= ~bit;
    self->opaque &= ~bit;
    pthread_mutex_unlock(&self->lock);
    if (stream->root->watchers & WATCHER_TOOL) {
        nvtx_end(self->tool_ranges[depth]);
    }
    return status;
}

// ---- The caller's ranges

instep_status instep_profiler_begin_range(instep_stream *stream, const char *name, int64_t bytes)
{
    TRY(device_check(stream));
    REFUSE_NULL(name);
    if (bytes < 0) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "a range cannot have %" PRId64 " bytes", bytes);
    }
    if (stream->open_spans >= INSTEP_MAX_RANGE_DEPTH) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED,
                    "%d ranges are open on this stream, which is the most", INSTEP_MAX_RANGE_DEPTH);
    }
    if (spans_are_watched(stream)) {
        span_begin(stream, &RANGE_SPAN(name, bytes));
    } else {
        stream->open_spans++;
    }
    return INSTEP_OK;
}

instep_status instep_profiler_end_range(instep_stream *stream)
{
    TRY(device_check(stream));
    if (stream->open_spans == 0) {
        return FAIL(INSTEP_ERROR_ORDER, "no range is open on this stream");
    }
    if (spans_are_watched(stream)) {
        return span_end(stream, INSTEP_OK);
    }
    stream->open_spans--;
    return INSTEP_OK;
}
