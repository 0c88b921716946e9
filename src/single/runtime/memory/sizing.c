#include "single/runtime/memory/sizing.h"

#include "base/arithmetic.h"

// GPUs map memory in pages of 2 MiB, so a slab of any other size wastes the rest.
#define PAGE_BYTES (2 * MIB)

#define LARGEST_SMALL_BLOCK MIB

// Blocks of up to half of this would leave much of their last page unused, so they share a slab.
#define SHARED_LARGE_SLAB (16 * MIB)

// There are four classes from each power of two to the next.
static int64_t size_class(int64_t bytes)
{
    const int64_t power = (int64_t)1 << (63 - __builtin_clzll((uint64_t)bytes));
    return round_up(bytes, larger(power / 4, BLOCK_ALIGNMENT));
}

static int64_t slab_for(int64_t block)
{
    const bool is_shared = block > LARGEST_SMALL_BLOCK && block <= SHARED_LARGE_SLAB / 2;
    return is_shared ? SHARED_LARGE_SLAB : round_up(block, PAGE_BYTES);
}

sizing sizing_unpooled(int64_t bytes)
{
    return (sizing){TIER_UNPOOLED, bytes, bytes, bytes, bytes};
}

sizing sizing_for(const sizing_rules *rules, int64_t bytes)
{
    if (rules->strategy == INSTEP_POOL_NONE) {
        return sizing_unpooled(bytes);
    }
    const int64_t block = round_up(bytes + rules->red_zone, BLOCK_ALIGNMENT);
    const bool has_classes = rules->strategy == INSTEP_POOL_SIZE_CLASSES;
    if (!has_classes && block <= rules->largest_split) {
        const int64_t limit = rules->largest_split / BLOCK_ALIGNMENT * BLOCK_ALIGNMENT;
        return (sizing){block <= LARGEST_SMALL_BLOCK ? TIER_SMALL : TIER_LARGE, block, block,
                        smaller(slab_for(block), limit), block};
    }
    const int64_t aligned = round_up(bytes, BLOCK_ALIGNMENT);
    const int64_t slab = has_classes ? size_class(bytes) : aligned;
    return (sizing){TIER_WHOLE, aligned, has_classes ? slab : aligned + aligned / 2, slab, aligned};
}
