// Looks over each element of a batch of column-major matrices, before or after a routine.
#ifndef OPS_SOLVERS_INSPECT_H
#define OPS_SOLVERS_INSPECT_H

#include "ops/real.h"

enum { INSPECT_THREADS = 256, INSPECT_TURNS = 4, INSPECT_GROUP = INSPECT_THREADS * INSPECT_TURNS };

// The bits of a fault below the number of its inspection.
enum { FAULT_PLACE_BITS = 56 };

typedef enum inspection_kind {
    // Finds what is not finite in that part of a matrix. It becomes 0, so that no library meets it,
    // and so does all outside the part.
    SCREEN_WHOLE,
    SCREEN_LOWER,
    SCREEN_UPPER,
    // Finds the pivots that are within `tolerance` of nothing, beside a term of their sums.
    PIVOTS_OF_LU,
    // The same, beside an element above them.
    PIVOTS_OF_TRIANGLE,
    // Finds the infos that are not 0. Each stands for a matrix of one element.
    INFOS,
} inspection_kind;

typedef struct inspect_parameters {
    i64 count; // Of the elements in all.
    i64 spacing;
    i64 rows;
    i64 elements; // Of a matrix.
    double tolerance;
    i32 type;
    i32 kind;
    i32 number; // Of the inspection.
    // Whether the record is a u32 for each matrix. If not, it is one u64, which keeps the
    // complement of the first fault of the first inspection to find one.
    i32 marks_each;
} inspect_parameters;

FUNCTION double size_at(int type, GLOBAL const void *matrices, i64 index)
{
    return fabs(real_at(type, matrices, index));
}

FUNCTION bool screen(int type, GLOBAL void *matrices, i64 index, double size, bool is_read)
{
    const bool is_finite = double_bits(size) < 0x7ff0000000000000;
    if (is_read ? !is_finite : size != 0) {
        set_real(type, matrices, index, 0);
    }
    return is_read && !is_finite;
}

// Whether the element at `row`, of that size, shows the pivot of its column to be nothing.
FUNCTION bool swamps_pivot(int type, const inspect_parameters *given, GLOBAL const void *matrices,
                           i64 start, i64 row, i64 column, double size)
{
    if (row >= column) {
        return row == column && size == 0;
    }
    const double pivot = size_at(type, matrices, start + column * given->rows + column);
    // No element of L exceeds 1, so it seldom has to be fetched.
    return pivot <= given->tolerance * size &&
           (given->kind != PIVOTS_OF_LU ||
            pivot <= given->tolerance * size *
                         size_at(type, matrices, start + row * given->rows + column));
}

// Where an element lies.
typedef struct element_place {
    i64 matrix, row, column;
    i64 start; // Of the matrix, in the memory.
    i64 index;
} element_place;

FUNCTION element_place find_element(const inspect_parameters *given, i64 element)
{
    element_place place;
    place.matrix = (i64)quotient((u64)element, (u64)given->elements);
    const u32 within = (u32)(element - place.matrix * given->elements);
    place.column = within / (u32)given->rows;
    place.row = within - place.column * given->rows;
    place.start = place.matrix * given->spacing;
    place.index = place.start + within;
    return place;
}

// For an info, the "size" is the info itself.
FUNCTION double fetch(int type, int kind, GLOBAL const void *matrices, i64 index)
{
    return kind == INFOS ? ((GLOBAL const i32 *)matrices)[index] : size_at(type, matrices, index);
}

FUNCTION void inspect_element(int type, const inspect_parameters *given, GLOBAL void *matrices,
                              GLOBAL void *record, i64 element, element_place at, double size)
{
    const int kind = given->kind;
    bool is_faulty = size != 0;
    if (kind <= SCREEN_UPPER) {
        const bool is_read = kind == SCREEN_LOWER ? at.row >= at.column
                                                  : kind == SCREEN_WHOLE || at.row <= at.column;
        is_faulty = screen(type, matrices, at.index, size, is_read);
    } else if (kind != INFOS) {
        is_faulty = swamps_pivot(type, given, matrices, at.start, at.row, at.column, size);
    }
    if (is_faulty && given->marks_each) {
        atomic_max_u32((GLOBAL u32 *)record + at.matrix, 1U);
    } else if (is_faulty) {
        const u64 fault = ~((u64)given->number << FAULT_PLACE_BITS | (u64)element);
        atomic_max_u64((GLOBAL u64 *)record, fault);
    }
}

#endif
