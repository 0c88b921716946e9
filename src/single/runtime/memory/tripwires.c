// A pool would hide stale and stray use of memory from the tools that find it. This puts that right
// for INSTEP_POISON and for AddressSanitizer.
#include "single/runtime/memory/state.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { HAS_SANITIZER = true };
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)(address), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)(address), (void)(bytes))
enum { HAS_SANITIZER = false };
#endif

// In every floating-point type, these bytes are a NaN.
enum { POISON = 0xff };

static bool is_sanitized(const instep_device *device)
{
    return HAS_SANITIZER && device->backend->id == INSTEP_BACKEND_CPU &&
           !device->backend->only_counts;
}

int64_t tripwires_red_zone(const instep_device *root)
{
    return root->poisons_memory || is_sanitized(root) ? BLOCK_ALIGNMENT : 0;
}

void tripwires_forbid(const memory_pool *pool, const block *vacant)
{
    if (is_sanitized(pool->root)) {
        ASAN_POISON_MEMORY_REGION((char *)vacant->slab->handle + vacant->offset,
                                  (size_t)vacant->bytes);
    }
}

instep_status tripwires_poison(instep_stream *stream, instep_memory memory)
{
    return stream->root->poisons_memory ? device_fill(stream, POISON, memory) : INSTEP_OK;
}

instep_status tripwires_arm(instep_stream *stream, instep_memory taken, instep_memory given)
{
    if (is_sanitized(stream)) {
        ASAN_UNPOISON_MEMORY_REGION(memory_pointer(given), (size_t)given.bytes);
    }
    return tripwires_poison(stream, is_sanitized(stream) ? given : taken);
}
