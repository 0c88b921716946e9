#include "single/runtime/tuner/search.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/fingerprint.h"
#include "single/runtime/tuner/cost_model.h"

#include <math.h>
#include <stdlib.h>

typedef struct measurement {
    int shape;
    double rate; // Launches a second; 0 if it was rejected.
} measurement;

struct search {
    grid shapes;
    instep_search strategy;
    uint64_t seed;
    bool is_tried[INSTEP_MAX_TUNER_SHAPES];
    measurement measured[INSTEP_MAX_TUNER_SHAPES]; // The fastest first.
    int count;
    cost_model model;
};

instep_status search_create(const grid *shapes, instep_search strategy, uint64_t seed,
                            search **created)
{
    TRY(NEW_ARRAY(*created, 1));
    (*created)->shapes = *shapes;
    (*created)->strategy = strategy;
    (*created)->seed = fingerprint_add(0, seed);
    return INSTEP_OK;
}

void search_destroy(search *self)
{
    free(self);
}

void search_report(search *self, int shape, double seconds)
{
    const measurement added = {shape, seconds > 0 ? 1 / seconds : 0};
    int place = self->count++;
    for (; place > 0 && self->measured[place - 1].rate < added.rate; place--) {
        self->measured[place] = self->measured[place - 1];
    }
    self->measured[place] = added;
    self->is_tried[shape] = true;
}

// ---- Each strategy is a way to score the shapes

typedef double scoring(const search *self, int shape);

static double by_order(const search *self, int shape)
{
    (void)self;
    return -shape;
}

static double by_lot(const search *self, int shape)
{
    return 0x1p-53 * (double)(fingerprint_add(self->seed, (uint64_t)shape) >> 11);
}

// For shapes that share few levels with those tried, so that the model hears of each level early.
static double by_novelty(const search *self, int shape)
{
    int shared = 0;
    for (int i = 0; i < self->count; i++) {
        for (int axis = 0; axis < self->shapes.axes; axis++) {
            shared += grid_level(&self->shapes, shape, axis) ==
                      grid_level(&self->shapes, self->measured[i].shape, axis);
        }
    }
    return by_lot(self, shape) - shared;
}

static double by_promise(const search *self, int shape)
{
    return cost_model_promise(&self->model, shape);
}

// It is given speeds and not times, so that one dreadful shape does not flatten the good ones.
static void fit_model(search *self)
{
    cost_model_clear(&self->model, &self->shapes);
    for (int i = 0; i < smaller(self->count, MOST_POINTS); i++) {
        const measurement *point = &self->measured[i];
        cost_model_add(&self->model, point->shape, point->rate / self->measured[0].rate);
    }
    cost_model_fit(&self->model);
}

static scoring *choose_scoring(search *self)
{
    if (self->strategy != INSTEP_SEARCH_GUIDED) {
        return self->strategy == INSTEP_SEARCH_RANDOM ? by_lot : by_order;
    }
    if (self->count < self->shapes.axes + 3 || self->measured[0].rate == 0) {
        return by_novelty;
    }
    fit_model(self);
    return by_promise;
}

int search_next(search *self)
{
    scoring *const score_of = choose_scoring(self);
    int best = -1;
    double best_score = 0;
    for (int shape = 0; shape < grid_size(&self->shapes); shape++) {
        if (self->is_tried[shape]) {
            continue;
        }
        const double score = score_of(self, shape);
        if (best < 0 || score > best_score) {
            best = shape;
            best_score = score;
        }
    }
    return best;
}
