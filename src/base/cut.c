#include "base/cut.h"

#include "base/arithmetic.h"

#include <math.h>

static int64_t edge_at_mark(const cut *whole, int mark)
{
    const int64_t grains = whole->length / whole->grain;
    return llround(whole->marks[mark] * (double)grains) * whole->grain;
}

int64_t cut_edge(const cut *whole, int part)
{
    if (!whole->marks) {
        return whole->length / whole->parts * part;
    }
    const int mark = part / whole->ways;
    const int beyond = part % whole->ways;
    const int64_t edge = edge_at_mark(whole, mark);
    return beyond == 0 ? edge
                       : edge + (edge_at_mark(whole, mark + 1) - edge) / whole->ways * beyond;
}

int64_t cut_size(const cut *whole, int part)
{
    return cut_edge(whole, part + 1) - cut_edge(whole, part);
}

int64_t cut_largest(const cut *whole)
{
    int64_t largest = cut_size(whole, 0);
    for (int part = 1; whole->marks && part < whole->parts; part++) {
        largest = larger(largest, cut_size(whole, part));
    }
    return largest;
}

int cut_part_at(const cut *whole, int64_t offset)
{
    if (!whole->marks) {
        return (int)(offset / cut_size(whole, 0));
    }
    int first = 0;
    for (int end = whole->parts; end - first > 1;) {
        const int middle = first + (end - first) / 2;
        *(cut_edge(whole, middle) <= offset ? &first : &end) = middle;
    }
    return first;
}

cut_run cut_first_run(const cut *whole, int64_t offset, int64_t count)
{
    const int first = cut_part_at(whole, offset);
    cut_run run = {first, 1, smaller(cut_edge(whole, first + 1) - offset, count)};
    if (!whole->marks && run.each == cut_size(whole, first)) {
        run.parts = (int)(count / run.each);
    }
    while ((run.parts + 1) * run.each <= count && cut_size(whole, first + run.parts) == run.each) {
        run.parts++;
    }
    return run;
}
