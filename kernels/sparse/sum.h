// Adds up each row's entries as a tree, one level a launch: first SUM_TERMS neighbours, in order,
// then SUM_TERMS of those sums, and so on. The tree depends only on how many entries the row has.
#ifndef SPARSE_SUM_H
#define SPARSE_SUM_H

#include "sparse/pieces.h"

FUNCTION void add_as(int type, GLOBAL const void *term, int count, bool is_first, team crew,
                     GLOBAL void *sums)
{
    GLOBAL double *wide = (GLOBAL double *)sums;
    GLOBAL float *narrow = (GLOBAL float *)sums;
    for (int i = crew.lane; i < count; i += crew.lanes) {
        if (type == FP64) {
            wide[i] = (is_first ? 0 : wide[i]) + ((GLOBAL const double *)term)[i];
        } else {
            narrow[i] = (is_first ? 0 : narrow[i]) + load_float(type, term, i);
        }
    }
}

// Gives each type a loop of its own.
FUNCTION void add_term(int type, GLOBAL const void *term, int count, bool is_first, team crew,
                       GLOBAL void *sums)
{
    if (type == FP32) {
        add_as(FP32, term, count, is_first, crew, sums);
    } else if (type == BF16) {
        add_as(BF16, term, count, is_first, crew, sums);
    } else if (type == FP16) {
        add_as(FP16, term, count, is_first, crew, sums);
    } else {
        add_as(FP64, term, count, is_first, crew, sums);
    }
}

FUNCTION void sum_piece(row_piece part, piece_launch launch, GLOBAL const char *values, team crew,
                        GLOBAL char *sums)
{
    if (!is_partly_owned(part) || (part.entry->before & (launch.spacing * SUM_TERMS - 1)) != 0) {
        return;
    }
    GLOBAL char *sum = sums + place_in_sums(part);
    const bool is_leaf = launch.spacing == 1;
    const int type =
        is_leaf ? table_format(part.table, ARRAY_GRADIENT) : table_real_type(part.table);
    // Above the leaves, the first term is in place already.
    for (i64 distance = is_leaf ? 0 : launch.spacing;
         distance <= part.entry->after && distance < launch.spacing * SUM_TERMS;
         distance += launch.spacing) {
        GLOBAL const row_entry *other = part.entry + distance;
        GLOBAL const char *term = is_leaf ? values + other->rank * launch.rank_bytes +
                                                other->values + part.column * format_size(type)
                                          : sum + distance * part.table->width * format_size(type);
        add_term(type, term, part.count, distance == 0, crew, sum);
    }
}

#endif
