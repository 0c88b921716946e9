// Makes a vector a linear combination of vectors. A thread takes an element.
#include "lbfgs/vectors.h"

FUNCTION void combine_element(int type, GLOBAL const term *terms, GLOBAL void *pool,
                              combine_parameters job, i64 index)
{
    double sum = 0;
#pragma unroll 8
    for (int i = 0; i < job.term_count; i++) {
        sum += term_at(type, pool, job.pool.length, terms[i], index);
    }
    store_real(type, pool, job.target * job.pool.length + index, sum);
}

KERNEL combine(MEMORY(terms), MEMORY(pool), combine_parameters job)
{
    const i64 index = GROUP_INDEX * THREADS + THREAD_INDEX;
    if (index >= job.pool.length) {
        return;
    }
    if (job.pool.type == FP64) {
        combine_element(FP64, VIEW(const term, terms), VIEW(void, pool), job, index);
    } else {
        combine_element(FP32, VIEW(const term, terms), VIEW(void, pool), job, index);
    }
}
