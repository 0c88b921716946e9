#include "runtime/copy_list.h"

KERNEL copy_list(MEMORY(entries), MEMORY(sources), MEMORY(targets), copy_parameters range)
{
    const copy_entry tile = find_tile(VIEW(const copy_entry, entries), range, GROUP_INDEX);
    GLOBAL const char *source = VIEW(char, sources) + tile.source;
    GLOBAL char *target = VIEW(char, targets) + tile.target;
    if (tile.bytes == COPY_TILE_BYTES && ((u64)source | (u64)target) % sizeof(uint4) == 0) {
        const uint4 first = ((GLOBAL const uint4 *)source)[THREAD_INDEX];
        const uint4 second = ((GLOBAL const uint4 *)source)[THREAD_INDEX + THREADS];
        ((GLOBAL uint4 *)target)[THREAD_INDEX] = first;
        ((GLOBAL uint4 *)target)[THREAD_INDEX + THREADS] = second;
        return;
    }
    for (i64 i = THREAD_INDEX; i < tile.bytes / 2; i += THREADS) {
        ((GLOBAL u16 *)target)[i] = ((GLOBAL const u16 *)source)[i];
    }
}
