// A length, cut into consecutive parts: equal ones, or in given proportions. Whatever has to know
// where a rank's slice of a bucket lies asks here.
#pragma once

#include <stdint.h>

typedef struct cut {
    int64_t length;
    int parts;
    // Null for equal parts, into which the length must divide. Else they rise from 0 to 1, and each
    // edge is the multiple of `grain` that is nearest to its mark. So a part may be empty.
    const double *marks;
    int64_t grain; // It divides the length.
    int ways;      // What lies between two marks is so many equal parts. It divides the grain.
} cut;

// Where a part starts. `part` may be `parts`, for the end.
int64_t cut_edge(const cut *whole, int part);

int64_t cut_size(const cut *whole, int part);
int64_t cut_largest(const cut *whole);

// The part that holds `offset`, which is below the length.
int cut_part_at(const cut *whole, int64_t offset);

// Neighbouring parts that each hold as much of a range.
typedef struct cut_run {
    int first;
    int parts;
    int64_t each;
} cut_run;

// The first run of a range that is not empty. Among equal parts, a range has at most three.
cut_run cut_first_run(const cut *whole, int64_t offset, int64_t count);

// The same cut in a smaller unit, as from elements to bytes.
static inline cut cut_scaled(cut whole, int64_t factor)
{
    whole.length *= factor;
    whole.grain *= factor;
    return whole;
}
