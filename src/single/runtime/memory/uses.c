// Ranges that the pool is told of, or is shown, while they are in use.
#include "single/runtime/memory/state.h"

#include <inttypes.h>

// The block in use that holds all of `memory`; null if that is not the pool's.
static instep_status find_used(const memory_pool *pool, const char *what, instep_memory memory,
                               block **found)
{
    int64_t start = 0;
    *found = pool_block_at(pool, &memory, &start);
    if (!*found) {
        return INSTEP_OK;
    }
    const int64_t asked = (*found)->tenancy.asked;
    if (asked == 0) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s is in memory that was freed", what);
    }
    if (memory.bytes > asked - start) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "%s, %" PRId64 " bytes at %" PRId64
                    ", runs past the end of an allocation of %" PRId64,
                    what, memory.bytes, start, asked);
    }
    return INSTEP_OK;
}

// The library's lasting arrays need no claims: it waits for every stream before it frees one.
static instep_status claim_for(block *used, lane *user)
{
    const bool needs_claim = used && !used->tenancy.is_lasting && used->tenancy.origin != user;
    return needs_claim ? lanes_claim(used, user) : INSTEP_OK;
}

instep_status pool_vet(const instep_stream *stream, const char *what, instep_memory memory)
{
    memory_pool *pool = pool_lock(stream);
    block *used = NULL;
    instep_status status = find_used(pool, what, memory, &used);
    if (status == INSTEP_OK && stream->lane && stream->lane->lease) {
        status = claim_for(used, lane_holder(stream->lane));
    }
    pool_unlock(pool);
    return status;
}

static instep_status mark_used(const memory_pool *pool, instep_stream *stream, instep_memory memory)
{
    block *used = NULL;
    lane *own = NULL;
    TRY(find_used(pool, "the range to mark", memory, &used));
    TRY(lane_of(stream, &own));
    if (used && used->tenancy.origin == lane_holder(own)) {
        return INSTEP_OK;
    }
    TRY(claim_for(used, own));
    return claim_for(used, lane_holder(own));
}

instep_status pool_mark_used(instep_stream *stream, instep_memory memory)
{
    if (memory.bytes == 0) {
        return INSTEP_OK;
    }
    memory_pool *pool = pool_lock(stream);
    const instep_status status = mark_used(pool, stream, memory);
    pool_unlock(pool);
    return status;
}

instep_status instep_memory_mark_used(instep_stream *stream, instep_memory memory)
{
    TRY(device_check(stream));
    TRY(device_check_memory(stream, "the range to mark", memory, 1));
    return pool_mark_used(stream, memory);
}
