// The news are the touched rows' new weights, on their way to every rank. Each rank writes the
// elements that it owns among zeros, so the ranks' sum, as integers, has the bits of all of them.
// No host has to learn who owns which rows.
#ifndef SPARSE_NEWS_H
#define SPARSE_NEWS_H

#include "sparse/pieces.h"

FUNCTION void move_news(row_piece part, piece_launch launch, team crew, GLOBAL char *all_news,
                        GLOBAL char *all_weights)
{
    if (!leads(part)) {
        return;
    }
    // Every type is a whole number of halves.
    const int size = format_size(table_format(part.table, ARRAY_WEIGHTS));
    const int halves = size / (int)sizeof(u16);
    GLOBAL u16 *news = (GLOBAL u16 *)(all_news + part.table->news + part.slot * size);
    GLOBAL u16 *weights =
        (GLOBAL u16 *)(all_weights + part.table->arrays[ARRAY_WEIGHTS] + part.element * size);
    GLOBAL const u16 *source = launch.takes_news ? news : weights;
    GLOBAL u16 *target = launch.takes_news ? weights : news;
    const int first = launch.takes_news ? 0 : part.first_owned;
    const int end = launch.takes_news ? part.count : part.end_owned;
    for (int i = first * halves + crew.lane; i < end * halves; i += crew.lanes) {
        target[i] = source[i];
    }
}

#endif
