#include "shard/methods/lbfgs/line_search.h"

#include <math.h>

// The constants of the two Wolfe conditions.
static const double sufficient_decrease = 1e-4;
static const double curvature = 0.9;

line_search line_search_begin(double loss, double slope, double first_length, line_limits limits)
{
    const line_point origin = {0, loss, slope, 0};
    return (line_search){
        .next = first_length, .limits = limits, .origin = origin, .ends = {origin}};
}

line_point line_search_best(const line_search *search)
{
    return search->ends[search->best];
}

static bool falls_too_little(const line_search *search, line_point trial)
{
    const line_point origin = search->origin;
    return trial.loss > origin.loss + sufficient_decrease * trial.length * origin.slope;
}

static bool is_level(const line_search *search, line_point trial)
{
    return fabs(trial.slope) <= -curvature * search->origin.slope;
}

// The minimum of the cubic through two points (equation 3.59), kept from `least` to `most`. Where
// there is none, the middle of those.
static double interpolate(line_point near, line_point far, double least, double most)
{
    const double width = far.length - near.length;
    const double bend = near.slope + far.slope - 3 * (far.loss - near.loss) / width;
    const double root = sqrt(bend * bend - near.slope * far.slope);
    const double minimum =
        far.length - width * ((far.slope + root - bend) / (far.slope - near.slope + 2 * root));
    return isnan(minimum) ? (least + most) / 2 : fmin(fmax(minimum, least), most);
}

static void choose_best(line_search *search)
{
    search->best = search->ends[0].loss <= search->ends[1].loss ? 0 : 1;
}

static bool has_trials_left(const line_search *search)
{
    return (double)search->trials <= search->limits.further_trials;
}

// A trial very near an end hardly narrows the bracket. One such is let through, but not two in a
// row, and none on the end itself.
static bool plan_inside(line_search *search)
{
    const bool is_ordered = search->ends[0].length <= search->ends[1].length;
    const line_point near = search->ends[is_ordered ? 0 : 1];
    const line_point far = search->ends[is_ordered ? 1 : 0];
    const double width = far.length - near.length;
    if (!has_trials_left(search) ||
        width * search->limits.direction_size < search->limits.least_change) {
        return false;
    }
    const double length = interpolate(near, far, near.length, far.length);
    const double to_near = length - near.length;
    const double to_far = far.length - length;
    const double margin = 0.1 * width;
    const bool hugs = fmin(to_near, to_far) < margin;
    const bool is_moved = hugs && (search->hugged_end || fmin(to_near, to_far) <= 0);
    const double moved = to_far < to_near ? far.length - margin : near.length + margin;
    search->next = is_moved ? moved : length;
    search->hugged_end = hugs && !is_moved;
    return true;
}

// Algorithm 3.5: goes further and further, until an acceptable step is found or passed.
static bool extend(line_search *search, line_point trial)
{
    const line_point last = search->ends[0];
    if (!has_trials_left(search)) {
        // As in PyTorch, the earlier trials are forgotten; unless this one is of no use.
        search->ends[0] = isfinite(trial.loss) ? search->origin : last;
        search->ends[1] = trial;
        choose_best(search);
        return false;
    }
    // PyTorch looks for a rise from the third trial on, and the book from the second.
    const bool is_too_high =
        falls_too_little(search, trial) || (trial.trial > 2 && trial.loss >= last.loss);
    if (!is_too_high && is_level(search, trial)) {
        search->ends[0] = trial;
        return false;
    }
    if (is_too_high || trial.slope >= 0) {
        search->is_bracketed = true;
        search->ends[1] = trial;
        choose_best(search);
        return plan_inside(search);
    }
    const double least = trial.length + 0.01 * (trial.length - last.length);
    search->next = interpolate(last, trial, least, 10 * trial.length);
    search->ends[0] = trial;
    return true;
}

// Algorithm 3.6, "zoom": the trial takes the place of one end.
static bool narrow(line_search *search, line_point trial)
{
    line_point *best = &search->ends[search->best];
    line_point *other = &search->ends[1 - search->best];
    if (falls_too_little(search, trial) || trial.loss >= best->loss) {
        *other = trial;
        choose_best(search);
        return plan_inside(search);
    }
    if (trial.slope * (other->length - best->length) >= 0) {
        *other = *best;
    }
    *best = trial;
    return !is_level(search, trial) && plan_inside(search);
}

bool line_search_take(line_search *search, double loss, double slope)
{
    // Infinitely high, it is never the best. With no slope, interpolation gives the middle.
    const bool is_finite = isfinite(loss) && isfinite(slope);
    const line_point trial = {search->next, is_finite ? loss : INFINITY, is_finite ? slope : NAN,
                              ++search->trials};
    return search->is_bracketed ? narrow(search, trial) : extend(search, trial);
}
