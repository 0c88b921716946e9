// Copies the touched rows between the weights and the news.
#include "sparse/news.h"

KERNEL news(MEMORY(tables), MEMORY(entries), MEMORY(all_news), MEMORY(weights), piece_launch launch)
{
    const team crew = {(int)THREAD_INDEX, THREADS};
    move_news(GROUP_PIECE, launch, crew, VIEW(char, all_news), VIEW(char, weights));
}
