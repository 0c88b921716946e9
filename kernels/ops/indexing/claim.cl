#include "ops/indexing/move.h"

KERNEL claim_keys(MEMORY(indexes), MEMORY(claims), move_parameters parameters)
{
    const i64 item = GROUP_INDEX * THREADS + THREAD_INDEX;
    if (item < parameters.layout.items.count) {
        claim_key(&parameters, VIEW(char, indexes), VIEW(u32, claims), item);
    }
}
