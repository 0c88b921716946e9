// One level of the sums of repeated rows.
#include "sparse/sum.h"

KERNEL sum(MEMORY(tables), MEMORY(entries), MEMORY(sums), MEMORY(values), piece_launch launch)
{
    const team crew = {(int)THREAD_INDEX, THREADS};
    sum_piece(GROUP_PIECE, launch, VIEW(const char, values), crew, VIEW(char, sums));
}
