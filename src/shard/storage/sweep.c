#include "shard/storage/shard_extents.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "shard/storage/shard_pieces.h"

#include <stdlib.h>

// All extents before `extent` are done, and so are the chunks of its shard before `chunk`.
typedef struct position {
    int64_t extent;
    int64_t chunk;
} position;

struct sweep {
    shard_reader *reader;
    int64_t chunk_bytes;
    extent_list extents; // In the order of the files. They may overlap.
    int64_t window_bytes;
    position at;
    delivery *deliveries;
    int64_t capacity;
};

// ---- Windows

static int64_t end_chunk(const sweep *going, const extent *part)
{
    return divide_up(part->offset + part->bytes, going->chunk_bytes);
}

// The chunks that are needed next, all of one shard, and the extents that may have bytes in them.
typedef struct window_plan {
    position from;
    int64_t end_extent;
    int32_t shard;
    chunk_list chunks; // None at the end.
} window_plan;

// Moves `at` past it.
static window_plan plan_window(const sweep *going, position *at)
{
    const extent *extents = going->extents.items;
    const int64_t count = going->extents.count;
    const int most = shard_reader_window_chunks(going->reader);
    window_plan plan = {.from = *at, .end_extent = at->extent};
    if (at->extent == count) {
        return plan;
    }
    plan.shard = extents[at->extent].shard;
    for (; plan.end_extent < count; plan.end_extent++) {
        const extent *part = &extents[plan.end_extent];
        const int64_t first = part->offset / going->chunk_bytes;
        if (part->shard != plan.shard || (plan.chunks.count == most && first >= at->chunk)) {
            break;
        }
        for (int64_t chunk = larger(first, at->chunk);
             chunk < end_chunk(going, part) && plan.chunks.count < most; chunk++) {
            plan.chunks.numbers[plan.chunks.count++] = chunk;
            at->chunk = chunk + 1;
        }
    }
    while (at->extent < plan.end_extent && end_chunk(going, &extents[at->extent]) <= at->chunk) {
        at->extent++;
    }
    if (at->extent == count || extents[at->extent].shard != plan.shard) {
        at->chunk = 0;
    }
    return plan;
}

// Tells the kernel of the jumps in the next window. Along a stretch it reads ahead by itself, and
// then in large pages, which cost less.
static instep_status start_window(sweep *going, window_plan *plan, const shard_file **file)
{
    *plan = plan_window(going, &going->at);
    position later = going->at;
    const window_plan next = plan_window(going, &later);
    int64_t following = next.from.chunk;
    for (int i = 0; i < next.chunks.count; i++) {
        if (next.chunks.numbers[i] != following) {
            TRY(shard_reader_file(going->reader, next.shard, file));
            shard_file_expect(*file, next.chunks.numbers[i]);
        }
        following = next.chunks.numbers[i] + 1;
    }
    return shard_reader_file(going->reader, plan->shard, file);
}

// An extent's chunks are neighbours in the window, as they are in the file.
static int64_t list_deliveries(sweep *going, const window_plan *plan, const char *window)
{
    const int64_t *chunks = plan->chunks.numbers;
    const int64_t size = going->chunk_bytes;
    int64_t count = 0;
    int slot = 0;
    for (int64_t i = plan->from.extent; i < plan->end_extent; i++) {
        const extent *part = &going->extents.items[i];
        const int64_t begin = larger(part->offset, plan->from.chunk * size);
        const int64_t end =
            smaller(part->offset + part->bytes, (chunks[plan->chunks.count - 1] + 1) * size);
        if (begin < end) {
            while (chunks[slot] < begin / size) {
                slot++;
            }
            going->deliveries[count++] =
                (delivery){part->range, part->offset_in_range + begin - part->offset, end - begin,
                           window + slot * size + begin % size};
        }
    }
    return count;
}

instep_status sweep_next(sweep *going, char *window, const delivery **deliveries, int64_t *count)
{
    *deliveries = NULL;
    *count = 0;
    if (going->at.extent == going->extents.count) {
        return INSTEP_OK;
    }
    window_plan plan;
    const shard_file *file = NULL;
    TRY(start_window(going, &plan, &file));
    TRY(shard_file_read(file, &plan.chunks, shard_reader_threads(going->reader), window));
    TRY(RESERVE(going->deliveries, going->capacity, plan.end_extent - plan.from.extent));
    *count = list_deliveries(going, &plan, window);
    *deliveries = going->deliveries;
    return INSTEP_OK;
}

static instep_status check_windows(sweep *going, int threads, char *scratch)
{
    while (going->at.extent < going->extents.count) {
        window_plan plan;
        const shard_file *file = NULL;
        TRY(start_window(going, &plan, &file));
        TRY(shard_file_check(file, &plan.chunks, threads, scratch));
    }
    return INSTEP_OK;
}

instep_status sweep_verify(sweep *going)
{
    const int threads = shard_reader_threads(going->reader);
    char *scratch = NULL;
    TRY(NEW_ARRAY(scratch, threads * (int64_t)SLICE_BYTES));
    const instep_status status = check_windows(going, threads, scratch);
    free(scratch);
    return status;
}

// ---- Setting out

static int compare_extents(const void *left, const void *right)
{
    const extent *a = left;
    const extent *b = right;
    return a->shard != b->shard ? a->shard - b->shard
                                : (a->offset > b->offset) - (a->offset < b->offset);
}

static void sort_extents(extent_list *list)
{
    if (list->count > 0) {
        qsort(list->items, list->count, sizeof *list->items, compare_extents);
    }
}

static instep_status lay_out(sweep *made, const array_range *ranges, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        TRY(extents_add(shard_reader_contents(made->reader), ranges[i], i, &made->extents));
    }
    sort_extents(&made->extents); // So that each header is read once.
    for (int64_t i = 0; i < made->extents.count; i++) {
        TRY(shard_reader_locate(made->reader, &made->extents.items[i]));
    }
    sort_extents(&made->extents);
    for (position at = {0}; at.extent < made->extents.count;) {
        const int64_t bytes = plan_window(made, &at).chunks.count * made->chunk_bytes;
        made->window_bytes = larger(made->window_bytes, bytes);
    }
    return INSTEP_OK;
}

instep_status sweep_open(shard_reader *reader, const array_range *ranges, int64_t count,
                         sweep **opened)
{
    TRY(NEW_ARRAY(*opened, 1));
    **opened = (sweep){reader, .chunk_bytes = shard_reader_contents(reader)->chunk_bytes};
    const instep_status status = lay_out(*opened, ranges, count);
    if (status != INSTEP_OK) {
        sweep_close(*opened);
        *opened = NULL;
    }
    return status;
}

void sweep_close(sweep *closed)
{
    if (closed) {
        free(closed->extents.items);
        free(closed->deliveries);
        free(closed);
    }
}

int64_t sweep_window_bytes(const sweep *asked)
{
    return asked->window_bytes;
}

void sweep_rewind(sweep *going)
{
    going->at = (position){0};
}

// ---- A whole shard

instep_status shard_reader_verify_shard(shard_reader *reader, int32_t shard)
{
    const manifest *contents = shard_reader_contents(reader);
    TRY(shard_reader_check_shard(reader, shard));
    shard_piece *pieces = NULL;
    int64_t count = 0;
    instep_status status = shard_list_pieces(contents, shard, &pieces, &count);
    for (int64_t i = 0; status == INSTEP_OK && i < count; i++) {
        status = shard_reader_locate(reader, &(extent){shard, .piece = pieces[i]});
    }
    free(pieces);
    TRY(status);
    extent all = {shard, .bytes = contents->shards[shard].bytes};
    return sweep_verify(&(sweep){reader, contents->chunk_bytes, .extents = {&all, 1, 1}});
}
