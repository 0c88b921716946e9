#include "lbfgs/reference.h"

#include <math.h>
#include <string.h>

plain_lbfgs *plain_create(const problem *posed, const setting *settings)
{
    plain_lbfgs *plain = host_array(1, sizeof *plain);
    const struct {
        setting initial;
        double *value;
    } options[] = {
        {{"lr", 1}, &plain->lr},
        {{"max_iter", 20}, &plain->max_iter},
        {{"max_eval", 0}, &plain->max_eval},
        {{"tolerance_grad", 1e-7}, &plain->tolerance_grad},
        {{"tolerance_change", 1e-9}, &plain->tolerance_change},
        {{"history_size", 100}, &plain->history_size},
        {{"strong_wolfe", 0}, &plain->strong_wolfe},
    };
    for (int i = 0; i < COUNT_OF(options); i++) {
        *options[i].value = options[i].initial.value;
        for (const setting *given = settings; given->name; given++) {
            if (strcmp(given->name, options[i].initial.name) == 0) {
                *options[i].value = given->value;
            }
        }
    }
    plain->max_eval = plain->max_eval > 0 ? plain->max_eval : floor(1.25 * plain->max_iter);
    plain->posed = posed;
    for (int64_t i = 0; i < posed->size; i++) {
        plain->weights.at[i] = posed->start(i);
    }
    return plain;
}

// ---- Vectors. Beyond the problem's size they hold zeros.

static double dot(const vector *a, const vector *b)
{
    double sum = 0;
    for (int i = 0; i < MOST_WEIGHTS; i++) {
        sum += a->at[i] * b->at[i];
    }
    return sum;
}

static vector plus(vector base, double factor, const vector *added)
{
    for (int i = 0; i < MOST_WEIGHTS; i++) {
        base.at[i] += factor * added->at[i];
    }
    return base;
}

static vector times(double factor, const vector *scaled)
{
    return plus((vector){{0}}, factor, scaled);
}

static double norm(const vector *measured, bool is_largest)
{
    double result = 0;
    for (int i = 0; i < MOST_WEIGHTS; i++) {
        const double size = fabs(measured->at[i]);
        result = is_largest ? fmax(result, size) : result + size;
    }
    return result;
}

// ---- The line search

typedef struct probe {
    double t;
    double f;
    double slope;
    vector gradient;
} probe;

static probe evaluate(plain_lbfgs *plain, double t, const vector *direction)
{
    const vector there = plus(plain->weights, t, direction);
    probe found = {.t = t};
    found.f = problem_evaluate(plain->posed, there.at, 0, 1, found.gradient.at);
    found.slope = dot(&found.gradient, direction);
    plain->evaluations++;
    return found;
}

static double cubic(const probe *a, const probe *b, double least, double most)
{
    const double d1 = a->slope + b->slope - 3 * (a->f - b->f) / (a->t - b->t);
    if (d1 * d1 < a->slope * b->slope) {
        return (least + most) / 2;
    }
    const double d2 = copysign(sqrt(d1 * d1 - a->slope * b->slope), b->t - a->t);
    const double t = b->t - (b->t - a->t) * (b->slope + d2 - d1) / (b->slope - a->slope + 2 * d2);
    return t < least ? least : t > most ? most : t;
}

static bool armijo(const probe *origin, const probe *tried)
{
    return tried->f <= origin->f + 1e-4 * tried->t * origin->slope;
}

static bool flat(const probe *origin, const probe *tried)
{
    return fabs(tried->slope) <= 0.9 * fabs(origin->slope);
}

static probe zoom(plain_lbfgs *plain, const vector *direction, const probe *origin, probe low,
                  probe high, int64_t budget)
{
    for (bool was_close = false;; budget--) {
        if (high.f < low.f) {
            const probe lower = high;
            high = low;
            low = lower;
        }
        const double left = fmin(low.t, high.t);
        const double right = fmax(low.t, high.t);
        if (budget == 0 || (right - left) * norm(direction, true) < 1e-9) {
            return low;
        }
        const double t = cubic(&low, &high, left, right);
        const double safe = fmin(fmax(t, left + (right - left) / 10), right - (right - left) / 10);
        was_close = safe != t && !was_close && t > left && t < right;
        const probe tried = evaluate(plain, was_close ? t : safe, direction);
        if (!armijo(origin, &tried) || tried.f >= low.f) {
            high = tried;
        } else if (flat(origin, &tried)) {
            return tried;
        } else {
            high = tried.slope * (high.t - low.t) >= 0 ? low : high;
            low = tried;
        }
    }
}

static probe search(plain_lbfgs *plain, const vector *direction, const probe *origin, double t,
                    int64_t budget)
{
    probe last = *origin;
    for (int64_t used = 0;; used++) {
        const probe tried = evaluate(plain, t, direction);
        if (used == budget) {
            return tried.f < origin->f ? tried : *origin;
        }
        const bool rises = !armijo(origin, &tried) || (used > 1 && tried.f >= last.f);
        if (!rises && flat(origin, &tried)) {
            return tried;
        }
        if (rises || tried.slope >= 0) {
            return zoom(plain, direction, origin, last, tried, budget - used);
        }
        t = cubic(&last, &tried, t + (t - last.t) / 100, 10 * t);
        last = tried;
    }
}

// ---- The step

static void learn(plain_lbfgs *plain, const vector *gradient)
{
    plain->steps[plain->pairs] = plain->last_move;
    plain->changes[plain->pairs] = plus(*gradient, -1, &plain->last_gradient);
    plain->pairs += dot(&plain->steps[plain->pairs], &plain->changes[plain->pairs]) > 1e-10;
    while (plain->pairs > plain->history_size) {
        plain->pairs--;
        memmove(plain->steps, plain->steps + 1, plain->pairs * sizeof(vector));
        memmove(plain->changes, plain->changes + 1, plain->pairs * sizeof(vector));
    }
    plain->last_gradient = *gradient;
    plain->last_move = (vector){{0}};
}

static vector two_loops(const plain_lbfgs *plain, const vector *gradient)
{
    const vector *s = plain->steps;
    const vector *y = plain->changes;
    const int newest = plain->pairs - 1;
    double alpha[MOST_PAIRS];
    vector q = times(-1, gradient);
    for (int i = newest; i >= 0; i--) {
        alpha[i] = dot(&s[i], &q) / dot(&s[i], &y[i]);
        q = plus(q, -alpha[i], &y[i]);
    }
    q = times(newest < 0 ? 1 : dot(&s[newest], &y[newest]) / dot(&y[newest], &y[newest]), &q);
    for (int i = 0; i <= newest; i++) {
        q = plus(q, alpha[i] - dot(&y[i], &q) / dot(&s[i], &y[i]), &s[i]);
    }
    return q;
}

double plain_step(plain_lbfgs *plain)
{
    const int64_t last_evaluation = plain->evaluations + (int64_t)plain->max_eval;
    probe here = evaluate(plain, 0, &plain->last_move);
    const double first_loss = here.f;
    for (int left = (int)plain->max_iter;
         left > 0 && norm(&here.gradient, true) > plain->tolerance_grad; left--) {
        learn(plain, &here.gradient);
        const vector direction = two_loops(plain, &here.gradient);
        const double t =
            plain->lr * (plain->iterations++ > 0 ? 1 : fmin(1, 1 / norm(&here.gradient, false)));
        here.t = 0;
        here.slope = dot(&here.gradient, &direction);
        if (here.slope > -plain->tolerance_change) {
            break;
        }
        probe next = {.t = t};
        if (plain->strong_wolfe != 0) {
            next = search(plain, &direction, &here, t, last_evaluation - plain->evaluations);
        } else if (left > 1) {
            next = evaluate(plain, t, &direction);
        }
        plain->last_move = times(next.t, &direction);
        plain->weights = plus(plain->weights, 1, &plain->last_move);
        if (plain->evaluations >= last_evaluation ||
            norm(&plain->last_move, true) <= plain->tolerance_change ||
            fabs(next.f - here.f) < plain->tolerance_change) {
            break;
        }
        here = next;
    }
    return first_loss;
}
