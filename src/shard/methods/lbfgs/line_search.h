// Finds how far to go along a direction: a step that meets the strong Wolfe conditions, by
// algorithms 3.5 and 3.6 of Nocedal and Wright's "Numerical Optimization", with the constants and
// safeguards of torch.optim.LBFGS. It is pure arithmetic, and the caller evaluates:
//
//   line_search search = line_search_begin(...);
//   while (line_search_take(&search, loss_at(search.next), slope_at(search.next))) {}
//   line_search_best(&search)
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct line_point {
    double length; // Of the step.
    double loss;
    double slope;
    int64_t trial; // From 1. The origin has 0.
} line_point;

typedef struct line_limits {
    double further_trials; // After the first, which is always made.
    double direction_size; // Its largest element's.
    double least_change;   // It stops when its bracket spans less than this in every weight.
} line_limits;

typedef struct line_search {
    double next; // The length to try.
    int64_t trials;

    line_limits limits;
    line_point origin;
    line_point ends[2];
    int best;          // Of the ends. Until there is a bracket, that is the furthest point so far.
    bool is_bracketed; // An acceptable step lies between the ends.
    bool hugged_end;   // The last trial was very near one of them.
} line_search;

// `slope` is negative.
line_search line_search_begin(double loss, double slope, double first_length, line_limits limits);

// Takes what was found at `next`, and says whether it wants another trial. If either value is not
// finite, the step was too long.
bool line_search_take(line_search *search, double loss, double slope);

// After a trial this is that trial, the origin, or what it was before. So of all the trials'
// gradients the caller need keep only one. It is always finite.
line_point line_search_best(const line_search *search);
