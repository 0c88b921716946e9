#include "shard/methods/lbfgs/iteration.h"

#include "base/arithmetic.h"
#include "shard/methods/lbfgs/line_search.h"

// What was found at a point.
typedef struct finding {
    double loss;
    vector_measures gradient; // Its product is with the direction.
} finding;

// One step. All ranks have the same bits in it, so they take the same branches.
typedef struct descent {
    lbfgs *self;
    closure_step *step;
    lbfgs_options options;
    double evaluations;
    finding latest;
    vector_measures direction; // Its product is with the gradient.
    double length;             // Of the move along it.
} descent;

static void trade(lbfgs *self, int a, int b)
{
    const int32_t held = self->vectors[a];
    self->vectors[a] = self->vectors[b];
    self->vectors[b] = held;
}

static bool is_finite(const finding *found)
{
    return isfinite(found->loss) && isfinite(found->gradient.largest_size);
}

// Takes the closure's gradient into TRIAL.
static instep_status collect(descent *run, finding *found)
{
    lbfgs *self = run->self;
    run->evaluations++;
    self->counts.evaluations++;
    const double divisor = closure_divisor(run->step);
    found->loss = run->step->loss_sum / divisor;
    TRY(space_take_gradient(&self->space, 1 / divisor, self->vectors[TRIAL]));
    return space_measure(&self->space, self->vectors[TRIAL], self->vectors[DIRECTION],
                         &found->gradient);
}

static void keep_trial(descent *run, const finding *found)
{
    run->latest = *found;
    trade(run->self, TRIAL, LATEST);
}

static instep_status place(lbfgs *self, double length)
{
    return space_place_weights(&self->space, self->vectors[POINT], length,
                               self->vectors[DIRECTION]);
}

static instep_status try_length(descent *run, double length, finding *found)
{
    TRY(place(run->self, length));
    const instep_status status = closure_evaluate_again(run->step);
    if (run->step->closure_failed) {
        TRY(place(run->self, 0));
    }
    return status == INSTEP_OK ? collect(run, found) : status;
}

// ---- The direction

// Leaves `now` minus `before` in the first, and what was `now` in the second.
static instep_status take_difference(lbfgs *self, int now, int before)
{
    trade(self, now, before);
    const term terms[] = {{self->vectors[before], 1}, {self->vectors[now], -1}};
    return space_combine(&self->space, terms, COUNT_OF(terms), self->vectors[now]);
}

// PyTorch takes s to be the length times the last direction. Taking the difference of the weights
// is the same, but stays true when Lookahead or the caller has moved them in between.
static instep_status find_direction(descent *run)
{
    lbfgs *self = run->self;
    int32_t *vectors = self->vectors;
    TRY(space_take_weights(&self->space, vectors[TRIAL]));
    TRY(take_difference(self, TRIAL, POINT));
    TRY(take_difference(self, LATEST, GRADIENT));
    run->length = run->options.lr;
    self->counts.last_loss = run->latest.loss;
    if (self->counts.iterations++ > 0) {
        // The closure may have raised history_size, since the step began.
        const double most = fmin(run->options.history_size, self->past.capacity);
        TRY(history_direct(&self->past, &self->space, (int32_t)most, &vectors[TRIAL],
                           vectors[GRADIENT], vectors[DIRECTION]));
    } else {
        TRY(space_combine(&self->space, &(term){vectors[GRADIENT], -1}, 1, vectors[DIRECTION]));
        run->length *= fmin(1, 1 / run->latest.gradient.size_sum);
    }
    return space_measure(&self->space, vectors[DIRECTION], vectors[GRADIENT], &run->direction);
}

// ---- The move along it

static instep_status search_line(descent *run)
{
    // PyTorch's search keeps this limit, whatever tolerance_change is.
    const line_limits limits = {.further_trials = run->options.max_eval - run->evaluations,
                                .direction_size = run->direction.largest_size,
                                .least_change = 1e-9};
    line_search search =
        line_search_begin(run->latest.loss, run->direction.product, run->length, limits);
    for (bool goes_on = true; goes_on;) {
        finding found;
        TRY(try_length(run, search.next, &found));
        goes_on = line_search_take(&search, found.loss, found.gradient.product);
        if (line_search_best(&search).trial == search.trials) {
            keep_trial(run, &found);
        }
    }
    const line_point best = line_search_best(&search);
    run->length = best.length;
    return best.trial == search.trials ? INSTEP_OK : place(run->self, best.length);
}

// With no line search, the length is only halved where the loss or the gradient is not finite.
static instep_status move_and_evaluate(descent *run)
{
    do {
        finding found;
        TRY(try_length(run, run->length, &found));
        if (is_finite(&found)) {
            keep_trial(run, &found);
            return INSTEP_OK;
        }
        run->length /= 2;
    } while (run->evaluations < run->options.max_eval);
    run->length = 0;
    return place(run->self, 0);
}

// ---- The step

static bool is_stationary(const descent *run)
{
    return run->latest.gradient.largest_size <= run->options.tolerance_grad;
}

// A length of 0 always ends the step, so it needs no latest gradient.
static bool is_done(const descent *run, double loss_before)
{
    const lbfgs_options *options = &run->options;
    return run->evaluations >= options->max_eval || is_stationary(run) || run->length == 0 ||
           run->length * run->direction.largest_size <= options->tolerance_change ||
           fabs(run->latest.loss - loss_before) < options->tolerance_change;
}

static instep_status descend(descent *run)
{
    const lbfgs_options *options = &run->options;
    for (int64_t iteration = 1; (double)iteration <= options->max_iter; iteration++) {
        TRY(find_direction(run));
        if (!isfinite(run->direction.product)) {
            run->self->past.count = 0; // It has overflowed, and would again.
            return INSTEP_OK;
        }
        if (run->direction.product > -options->tolerance_change) {
            return INSTEP_OK;
        }
        if (options->strong_wolfe == 0 && (double)iteration + 1 > options->max_iter) {
            return place(run->self, run->length); // The next step begins by evaluating there.
        }
        const double loss_before = run->latest.loss;
        TRY(options->strong_wolfe != 0 ? search_line(run) : move_and_evaluate(run));
        if (is_done(run, loss_before)) {
            return INSTEP_OK;
        }
    }
    return INSTEP_OK;
}

instep_status lbfgs_iterate(lbfgs *self, const lbfgs_options *options, closure_step *step)
{
    descent run = {self, step, *options, .length = self->counts.last_length};
    if (options->max_eval == 0) {
        run.options.max_eval = floor(options->max_iter * 5 / 4);
    }
    finding first;
    TRY(collect(&run, &first));
    keep_trial(&run, &first);
    TRY(history_refresh(&self->past, &self->space));
    const instep_status status =
        is_finite(&first) && !is_stationary(&run) ? descend(&run) : INSTEP_OK;
    self->counts.last_length = run.length;
    return status;
}
