// How reductions and scans divide their work.
//
// A tensor is seen as [outer, length, inner], where `length` is the axis, which is cut into chunks.
// A line is one chunk of one pack of the inner columns. Where there is but one column, the packs
// lie along the axis instead. A team of `lanes` threads takes a line. In a group, `width` teams
// alternate thread by thread, so that neighbouring threads read neighbouring columns.
//
// Rows of odd length do not start on a whole pack. They are seen as starting a few places early,
// where the pack does in a dense tensor, and those places are skipped.
#ifndef OPS_REDUCTIONS_LINES_H
#define OPS_REDUCTIONS_LINES_H

#include "types.h"

// As in instep_reduction.
enum { TAKE_SUM = 1, TAKE_MIN = 3, TAKE_MAX = 4 };

enum { LINE_THREADS = 256, LONGEST_PACK = 8 };

typedef struct line_parameters {
    i64 lines;
    i64 length;
    i64 inner;
    i64 column_packs;
    i64 chunks;
    i64 outer_stride; // Of the input, whose columns are dense. So is all of the output.
    i64 stride;
    i64 divisor; // Of a mean, or 0.
    i32 chunk_length;
    i32 lanes; // A power of two.
    i32 width;
    i32 group_lines; // A multiple of the width.
    i32 skew;        // Each row starts so many places later in its pack than the one before.
    i32 is_aligned;  // Whether packs can be moved whole. It changes no result.
    i32 is_exclusive;
    i32 looks_ahead;
    i32 has_earlier; // Whether an earlier pass has left places for a search, or carries for a scan.
    // For the CPU. A compiled kernel has them as constants.
    i32 operation;
    i32 is_search;
    i32 is_along;
    i32 input_type;
    i32 output_type;
} line_parameters;

typedef struct line {
    i64 outer;
    i64 chunk;
    i64 column; // The first of its pack.
    i64 first;  // Its start on the axis.
    i64 source; // Its start in the input.
    i64 total;  // Its start in a dense [outer, chunks, inner].
    int skipped;
    int count; // Its length, with what is skipped. It may be 0 or less.
    bool exists;
} line;

FUNCTION line find_line(const line_parameters *given, i64 index, bool is_along, int pack_elements)
{
    const i64 rest = is_along ? index : (i64)quotient(index, given->column_packs);
    line found;
    found.column = is_along ? 0 : (index - rest * given->column_packs) * pack_elements;
    found.outer = given->chunks == 1 ? rest : (i64)quotient(rest, given->chunks);
    found.chunk = rest - found.outer * given->chunks;
    const int skew = is_along ? (int)((u32)found.outer * given->skew % LONGEST_PACK) : 0;
    found.skipped = found.chunk == 0 ? skew : 0;
    found.first = found.chunk * given->chunk_length - skew;
    found.source = found.outer * given->outer_stride + found.first * given->stride + found.column;
    found.total = rest * given->inner + found.column;
    found.exists = index < given->lines;
    const i64 left = found.exists ? given->length - found.first : 0;
    found.count = left < given->chunk_length ? (int)left : given->chunk_length;
    return found;
}

// Where a place of the line lies in a dense [outer, length, inner].
FUNCTION i64 dense_offset(const line_parameters *given, const line *taken, int place)
{
    return (taken->outer * given->length + taken->first + place) * given->inner + taken->column;
}

#endif
