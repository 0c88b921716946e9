// Fills a vector from the weights or the gradients, or moves the weights. A group takes a block.
#include "lbfgs/vectors.h"

KERNEL transfer(MEMORY(owners), MEMORY(pieces), MEMORY(pool), MEMORY(outside),
                transfer_parameters job)
{
    const i64 block = job.first_block + GROUP_INDEX;
    GLOBAL const piece *part = VIEW(const piece, pieces) + VIEW(const u32, owners)[block];
    transfer_block(part, block, THREAD_INDEX, THREADS,
                   VIEW(char, outside) + part->addresses[job.outside], VIEW(void, pool), job);
}
