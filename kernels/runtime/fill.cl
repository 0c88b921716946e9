#include "runtime/fill.h"

KERNEL fill(MEMORY(target), fill_parameters parameters)
{
    GLOBAL u8 *bytes = VIEW(u8, target);
    const i64 skew = (u64)bytes % FILL_PIECE_BYTES;
    const i64 first = (GROUP_INDEX * THREADS + THREAD_INDEX) * FILL_PIECE_BYTES - skew;
    const i64 end = first + FILL_PIECE_BYTES;
    if (first >= 0 && end <= parameters.bytes) {
        uint4 piece;
        piece.x = piece.y = piece.z = piece.w = (u32)parameters.value * 0x01010101U;
        *(GLOBAL uint4 *)(bytes + first) = piece;
        return;
    }
    for (i64 i = first < 0 ? 0 : first; i < end && i < parameters.bytes; i++) {
        bytes[i] = (u8)parameters.value;
    }
}
