// What Shampoo and SOAP do to a matrix between its products and decompositions.
//
// The elements are cut into lines, and a group takes one. Some operations give the line a
// number, which is the sum of its threads' parts in a fixed order.
#ifndef SHAMPOO_LINES_H
#define SHAMPOO_LINES_H

#include "prelude.h"

enum { SHAMPOO_THREADS = 256 };

typedef enum line_operation {
    LINE_ADAM,     // Replaces the gradient `a` by Adam's step from the moments `b` and `c`. Gives
                   // the sum of its squares.
    LINE_DOT,      // Gives the sum of the products of `a` and `b`.
    LINE_TOTAL,    // Gives the sum of `given`.
    LINE_PLACE,    // Gives the place of the line's entry in `given`, were that sorted to fall.
    LINE_PERMUTE,  // Copies `b` to `a`, with the indexes of one axis moved to the `given` places.
    LINE_IDENTITY, // Sets `a`.
    LINE_ROOT,     // Scales the eigenvectors `a`, so that a'a is an inverse root. `b` has their
                   // values, rising.
    LINE_GRAFT,    // Replaces `a` by `b` at the length of `a`. `given` has their squared lengths.
} line_operation;

typedef struct line_job {
    i64 count;
    i64 width; // Of a line; the last may be shorter.
    i64 operation;

    // For LINE_ADAM.
    float keep1, gain1, keep2, gain2, scale, guard;

    // For LINE_PERMUTE: the axis.
    i64 length;
    i64 stride;

    // For LINE_ROOT.
    double correction;
    double eps;
    i64 is_fourth_root; // Or else the second.
} line_job;

typedef struct line_arrays {
    GLOBAL float *a;
    GLOBAL float *b;
    GLOBAL float *c;
    GLOBAL const double *given;
} line_arrays;

// Beside the largest eigenvalue, a smaller one than this is fp32's rounding. Its inverse root would
// be arbitrary, and the largest of all.
#define LEAST_EIGENVALUE 1e-6

// Declares `i`, for the elements of one thread.
#define EACH_IN_LINE(job) for (i64 i = line * (job)->width + lane; i < end; i += lanes)

FUNCTION bool gives_numbers(const line_job *job)
{
    return job->operation <= LINE_PLACE;
}

FUNCTION float adam_step(const line_job *job, line_arrays at, i64 i)
{
    const float gradient = at.a[i];
    const float mean = job->keep1 * at.b[i] + job->gain1 * gradient;
    const float square = job->keep2 * at.c[i] + job->gain2 * gradient * gradient;
    at.b[i] = mean;
    at.c[i] = square;
    return at.a[i] = job->scale * mean / (square_root(square) + job->guard);
}

FUNCTION float half_of_root(const line_job *job, double value, double largest)
{
    const double least = LEAST_EIGENVALUE * largest;
    const double kept = job->correction * (value > least ? value : least) + job->eps;
    const double half = 1 / square_root(square_root(kept));
    return (float)(job->is_fourth_root ? square_root(half) : half);
}

// Returns the part of one of the line's `lanes` threads.
FUNCTION double work_on_line(const line_job *job, line_arrays at, i64 line, i64 lane, i64 lanes)
{
    const i64 full = (line + 1) * job->width;
    const i64 end = full < job->count ? full : job->count;
    double sum = 0;
    if (job->operation == LINE_ADAM) {
        EACH_IN_LINE(job) {
            const double step = adam_step(job, at, i);
            sum += step * step;
        }
    } else if (job->operation == LINE_DOT) {
        EACH_IN_LINE(job) {
            sum += (double)at.a[i] * at.b[i];
        }
    } else if (job->operation == LINE_TOTAL) {
        EACH_IN_LINE(job) {
            sum += at.given[i];
        }
    } else if (job->operation == LINE_PLACE) {
        for (i64 i = lane; i < job->width; i += lanes) {
            sum += at.given[i] > at.given[line] || (at.given[i] == at.given[line] && i < line);
        }
    } else if (job->operation == LINE_PERMUTE) {
        EACH_IN_LINE(job) {
            const i64 index = i / job->stride % job->length;
            at.a[i + ((i64)at.given[index] - index) * job->stride] = at.b[i];
        }
    } else if (job->operation == LINE_IDENTITY) {
        EACH_IN_LINE(job) {
            at.a[i] = i == line * job->width + line ? 1 : 0;
        }
    } else if (job->operation == LINE_ROOT) {
        const float factor = half_of_root(job, at.b[line], at.b[job->width - 1]);
        EACH_IN_LINE(job) {
            at.a[i] *= factor;
        }
    } else {
        // Where `b` is zero or not finite, `a` stays.
        const double factor = square_root(at.given[0] / at.given[1]);
        EACH_IN_LINE(job) {
            at.a[i] = factor > 0 && factor < 1e300 ? (float)(factor * at.b[i]) : at.a[i];
        }
    }
    return sum;
}

#endif
