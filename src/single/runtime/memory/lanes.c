// The pool's order: which streams may have a freed block, and when.
//
// A free block is on one lane's shelf, if only that lane's stream may still touch it; or on the
// idle shelf, if none may. One that has more users, or a graph among them, is pending until then.
#include "single/runtime/memory/state.h"

#include "base/arithmetic.h"
#include "base/array.h"

#include <stdlib.h>

struct lease {
    lane lane; // It never passes a stamp.
    memory_pool *pool;
    block *sealed; // What was on its shelf when the capture ended.
};

instep_status lane_of(instep_stream *stream, lane **found)
{
    if (!stream->lane) {
        TRY(NEW_ARRAY(stream->lane, 1));
        stream->lane->stream = stream;
        LIST_INSERT_HEAD(&stream->root->pool->lanes, stream->lane, link);
    }
    *found = stream->lane;
    return INSTEP_OK;
}

lane *lane_holder(lane *own)
{
    return own->lease ? &own->lease->lane : own;
}

// Whether an event that is recorded now would follow all work that the stream has been given.
static bool can_mark(const lane *asked)
{
    return asked->stream && !asked->lease && !asked->stream->capture && asked->stream->backlog == 0;
}

// ---- Freeing

// Leaves `home` null for the idle shelf.
static void vacate(memory_pool *pool, block *freed, lane *home, int64_t stamp)
{
    if (home && !home->stream) {
        // The graph will touch it again. Idle neighbours stay apart, or the lease would take them.
        heap_put(&pool->heap, freed, &home->shelf, stamp, NULL);
        return;
    }
    tripwires_forbid(pool, freed);
    heap_put(&pool->heap, freed, home ? &home->shelf : &pool->idle, stamp, &pool->idle);
}

// Without events, work is done by the time its call returns.
static bool is_synchronous(const memory_pool *pool)
{
    return !pool->root->backend->record;
}

void lanes_shelve_recent(memory_pool *pool, lane *own)
{
    for (block **list = own->recent; own->recent_count > 0; list++) {
        while (*list) {
            block *freed = *list;
            *list = freed->next;
            own->recent_count--;
            pool->bytes_recent -= freed->bytes;
            vacate(pool, freed, is_synchronous(pool) ? NULL : own, freed->stamp);
        }
    }
}

instep_status lanes_claim(block *used, lane *user)
{
    for (const claim *each = used->tenancy.claims; each; each = each->next) {
        if (each->lane == user) {
            return INSTEP_OK;
        }
    }
    claim *added = NULL;
    TRY(NEW_ARRAY(added, 1));
    *added = (claim){.lane = user, .next = used->tenancy.claims};
    used->tenancy.claims = added;
    return INSTEP_OK;
}

// Drops the claims of `gone`, which may be null, and those that have passed.
static void drop_claims(block *used, const lane *gone)
{
    for (claim **link = &used->tenancy.claims; *link;) {
        claim *each = *link;
        if (each->lane == gone || (each->stamp > 0 && each->stamp <= each->lane->passed)) {
            *link = each->next;
            free(each);
        } else {
            link = &each->next;
        }
    }
}

// Shelves a freed block, unless it has to stay pending.
static bool try_to_vacate(memory_pool *pool, block *freed)
{
    drop_claims(freed, NULL);
    claim *only = freed->tenancy.claims;
    if (only && (only->next || !can_mark(only->lane))) {
        return false;
    }
    vacate(pool, freed, only ? only->lane : NULL, only ? only->stamp : 0);
    free(only);
    return true;
}

instep_status lanes_free(memory_pool *pool, lane *own, block *freed)
{
    tenancy *use = &freed->tenancy;
    lane *holder = lane_holder(own);
    if (!use->claims && use->origin == holder) {
        vacate(pool, freed, is_synchronous(pool) && holder == own ? NULL : holder, ++holder->stamp);
        return INSTEP_OK;
    }
    TRY(lanes_claim(freed, own));
    TRY(lanes_claim(freed, holder));
    TRY(use->origin ? lanes_claim(freed, use->origin) : INSTEP_OK);
    use->asked = 0;
    for (claim *each = use->claims; each; each = each->next) {
        each->stamp = ++each->lane->stamp;
        if (is_synchronous(pool) && can_mark(each->lane)) {
            each->lane->passed = each->stamp;
        }
    }
    if (!try_to_vacate(pool, freed)) {
        freed->next = pool->pending;
        pool->pending = freed;
    }
    return INSTEP_OK;
}

bool lanes_is_leased(const block *vacant)
{
    bool is_leased = vacant->tenancy.origin && !vacant->tenancy.origin->stream;
    for (const claim *each = vacant->tenancy.claims; each; each = each->next) {
        is_leased |= !each->lane->stream;
    }
    return is_leased;
}

// ---- Finding out what is done with

void lanes_collect(memory_pool *pool)
{
    for (block **link = &pool->pending; *link;) {
        block *freed = *link;
        block *next = freed->next;
        if (try_to_vacate(pool, freed)) {
            *link = next;
        } else {
            link = &freed->next;
        }
    }
    lane *each = NULL;
    LIST_FOREACH(each, &pool->lanes, link) {
        lanes_shelve_recent(pool, each);
        if (each->collected < each->passed) {
            heap_move(&pool->heap, &each->shelf, each->passed, &pool->idle, 0, NULL);
            each->collected = each->passed;
        }
    }
}

static instep_status mark(lane *marked)
{
    // The stream's own thread may be setting another CUDA stream in its place.
    pthread_mutex_t *lists_lock = &marked->stream->root->lists_lock;
    pthread_mutex_lock(lists_lock);
    const instep_status status = device_record(marked->stream, &marked->event);
    pthread_mutex_unlock(lists_lock);
    marked->marked = status == INSTEP_OK ? marked->stamp : marked->marked;
    return status;
}

static instep_status look_at_mark(lane *asked)
{
    bool reached = true;
    if (asked->event && asked->marked > asked->passed) {
        TRY(device_poll(asked->stream, asked->event, &reached));
    }
    asked->passed = reached ? larger(asked->passed, asked->marked) : asked->passed;
    return INSTEP_OK;
}

static bool is_behind(const lane *asked)
{
    return asked->passed < asked->stamp && can_mark(asked);
}

static instep_status poll_lane(lane *asked)
{
    TRY(look_at_mark(asked));
    // A mark that is still ahead stays. Moved at each poll, it might never be reached.
    if (asked->marked > asked->passed || asked->passed == asked->stamp) {
        return INSTEP_OK;
    }
    TRY(mark(asked));
    return look_at_mark(asked);
}

instep_status lanes_poll(memory_pool *pool, const lane *own)
{
    lane *each = NULL;
    LIST_FOREACH(each, &pool->lanes, link) {
        TRY(each != own && is_behind(each) ? poll_lane(each) : INSTEP_OK);
    }
    lanes_collect(pool);
    return INSTEP_OK;
}

bool lanes_drain(instep_device *device)
{
    // Freeing is all that works after a failure, and must not replace its message.
    failure before;
    failure_keep(&before, INSTEP_ERROR_DEVICE);
    memory_pool *pool = pool_lock(device);
    lane *each = NULL;
    LIST_FOREACH(each, &pool->lanes, link) {
        if (is_behind(each) && !device_has_failed(device)) {
            mark(each);
        }
    }
    pool_unlock(pool);
    const bool is_settled = device_settle(device);
    if (is_settled && !device_has_failed(device)) {
        pool_lock(device);
        lanes_poll(pool, NULL);
        pool_unlock(pool);
    }
    failure_raise(&before);
    return is_settled;
}

int64_t pool_before_wait(instep_stream *stream)
{
    memory_pool *pool = pool_lock(stream);
    const int64_t stamp = stream->lane && is_behind(stream->lane) ? stream->lane->stamp : 0;
    pool_unlock(pool);
    return stamp;
}

void pool_after_wait(instep_stream *stream, int64_t stamp)
{
    if (stamp > 0) {
        memory_pool *pool = pool_lock(stream);
        stream->lane->passed = larger(stream->lane->passed, stamp);
        pool_unlock(pool);
    }
}

// ---- Taking over from a stream that is still busy

static claim *claim_on(const block *freed, const lane *user)
{
    claim *found = freed->tenancy.claims;
    while (found && found->lane != user) {
        found = found->next;
    }
    return found;
}

static bool has_memory_to_give(const memory_pool *pool, const lane *other)
{
    bool has_some = !shelf_is_empty(&other->shelf);
    for (const block *freed = pool->pending; freed && !has_some; freed = freed->next) {
        has_some = claim_on(freed, other) && !lanes_is_leased(freed);
    }
    return has_some;
}

static instep_status adopt(memory_pool *pool, lane *own, lane *other)
{
    TRY(mark(other));
    TRY(device_follow(own->stream, other->event));
    pool->counts.stream_waits++;
    const int64_t stamp = ++own->stamp;
    heap_move(&pool->heap, &other->shelf, INT64_MAX, &own->shelf, stamp, &pool->idle);
    for (block *freed = pool->pending; freed; freed = freed->next) {
        claim *theirs = claim_on(freed, other);
        if (theirs) {
            claim *mine = claim_on(freed, own);
            claim *kept = mine ? mine : theirs;
            *kept = (claim){own, stamp, kept->next};
            drop_claims(freed, other);
        }
    }
    lanes_collect(pool);
    return INSTEP_OK;
}

instep_status lanes_adopt_next(memory_pool *pool, lane *own, bool *adopted)
{
    lane *other = NULL;
    LIST_FOREACH(other, &pool->lanes, link) {
        *adopted = other != own && is_behind(other) && has_memory_to_give(pool, other);
        if (*adopted) {
            return adopt(pool, own, other);
        }
    }
    return INSTEP_OK;
}

// ---- The end of a lane

// Nothing of the lane's is in flight.
static void remove_lane(memory_pool *pool, lane *gone)
{
    lanes_shelve_recent(pool, gone);
    EACH_BLOCK(each, &pool->heap) {
        drop_claims(each, gone);
        each->tenancy.origin = each->tenancy.origin == gone ? NULL : each->tenancy.origin;
    }
    heap_move(&pool->heap, &gone->shelf, INT64_MAX, &pool->idle, 0, NULL);
    LIST_REMOVE(gone, link);
    lanes_collect(pool);
    device_forget(pool->root, gone->event);
    if (gone->stream) {
        gone->stream->lane = NULL;
    }
    free(gone); // A lease starts with its lane.
}

void pool_forget_stream(instep_stream *stream)
{
    memory_pool *pool = pool_lock(stream);
    if (stream->lane) {
        remove_lane(pool, stream->lane);
    }
    pool_unlock(pool);
}

void lanes_close(memory_pool *pool)
{
    while (!LIST_EMPTY(&pool->lanes)) {
        remove_lane(pool, LIST_FIRST(&pool->lanes));
    }
}

// ---- Leases

static instep_status add_lease(memory_pool *pool, instep_stream *stream, lease **opened)
{
    lane *own = NULL;
    TRY(lane_of(stream, &own));
    TRY(lanes_poll(pool, own));
    TRY(NEW_ARRAY(*opened, 1));
    (*opened)->pool = pool;
    LIST_INSERT_HEAD(&pool->lanes, &(*opened)->lane, link);
    own->lease = *opened;
    return INSTEP_OK;
}

instep_status lease_open(instep_stream *stream, lease **opened)
{
    // Replays may be queued on another stream than this, so a capture takes only idle memory. This
    // makes idle what a trial run has just freed.
    TRY(pool_before_wait(stream) > 0 ? device_synchronize(stream) : INSTEP_OK);
    memory_pool *pool = pool_lock(stream);
    const instep_status status = add_lease(pool, stream, opened);
    pool_unlock(pool);
    return status;
}

// What is still in use may outlast the graph, and a free must then wait for the stream's work.
static void pass_to_stream(block *used, lease *held, lane *own)
{
    if (lanes_claim(used, &held->lane) == INSTEP_OK) {
        used->tenancy.origin = own;
    }
}

void lease_seal(instep_stream *stream)
{
    memory_pool *pool = pool_lock(stream);
    lease *held = stream->lane ? stream->lane->lease : NULL;
    if (held) {
        stream->lane->lease = NULL;
        EACH_BLOCK(each, &pool->heap) {
            if (each->shelf == &held->lane.shelf) {
                heap_take(&pool->heap, each, each->bytes);
                each->tenancy.origin = &held->lane;
                each->next = held->sealed;
                held->sealed = each;
            } else if (each->tenancy.origin == &held->lane && each->tenancy.asked > 0) {
                pass_to_stream(each, held, stream->lane);
            }
        }
        pressure_note(pool);
    }
    pool_unlock(pool);
}

void lease_close(lease *held)
{
    if (!held) {
        return;
    }
    memory_pool *pool = pool_lock(held->pool->root);
    while (held->sealed) {
        block *freed = held->sealed;
        held->sealed = freed->next;
        vacate(pool, freed, NULL, 0);
    }
    remove_lane(pool, &held->lane);
    pressure_note(pool);
    pool_unlock(pool);
}
