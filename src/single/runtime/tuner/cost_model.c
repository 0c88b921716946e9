#include "single/runtime/tuner/cost_model.h"

#include "base/arithmetic.h"

#include <math.h>

// The share of the speeds' variance that is put down to noise and to bumps.
static const double roughness = 0.003;

static int feature_count(const cost_model *model)
{
    return model->shapes.axes + 1;
}

// Each goes from 0 to 1.
static void find_features(const grid *shapes, int shape, double *features)
{
    int sum = 0;
    int most_sum = 0;
    for (int axis = 0; axis < shapes->axes; axis++) {
        const int level = grid_level(shapes, shape, axis);
        const int most = shapes->levels[axis] - 1;
        features[axis] = level / fmax(most, 1);
        sum += level;
        most_sum += most;
    }
    features[shapes->axes] = sum / fmax(most_sum, 1);
}

// Matérn's, of order 3/2: hardware has cliffs, which a smoother one would ring around.
static double likeness(const cost_model *model, const double *a, const double *b)
{
    double squares = 0;
    for (int i = 0; i < feature_count(model); i++) {
        const double apart = (a[i] - b[i]) * model->weights[i];
        squares += apart * apart;
    }
    const double distance = sqrt(3 * squares);
    return (1 + distance) * exp(-distance);
}

static double dot(const double *a, const double *b, int count)
{
    double sum = 0;
    for (int i = 0; i < count; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

// The point's likenesses to the first `count`, with what those have in common taken out. Returns
// the share of its variance that they leave unexplained.
static double explain(const cost_model *model, const double *features, int count, double *row)
{
    for (int i = 0; i < count; i++) {
        const double shared = dot(model->factor[i], row, i);
        row[i] = (likeness(model, features, model->features[i]) - shared) / model->factor[i][i];
    }
    return fmax(1 - dot(row, row, count), 0);
}

// Returns the logarithm of how likely the weights are, given the speeds.
static double factorise(cost_model *model)
{
    double plausibility = 0;
    for (int i = 0; i < model->count; i++) {
        double *row = model->factor[i];
        row[i] = sqrt(explain(model, model->features[i], i, row) + roughness);
        model->whitened[i] =
            (model->speeds[i] - model->mean - dot(row, model->whitened, i)) / row[i];
        plausibility -= log(row[i]);
    }
    // The floor keeps it curious while all that it has seen is alike.
    model->variance = dot(model->whitened, model->whitened, model->count) / model->count + 1e-4;
    plausibility -= model->count * log(model->variance) / 2;
    // A few points cannot show that an axis does not matter, so weights are drawn towards 1.
    for (int i = 0; i < feature_count(model); i++) {
        plausibility -= log(model->weights[i]) * log(model->weights[i]);
    }
    return plausibility;
}

void cost_model_clear(cost_model *model, const grid *shapes)
{
    model->shapes = *shapes;
    model->count = 0;
}

void cost_model_add(cost_model *model, int shape, double speed)
{
    find_features(&model->shapes, shape, model->features[model->count]);
    model->speeds[model->count++] = speed;
}

void cost_model_fit(cost_model *model)
{
    static const double other_weights[] = {0.25, 0.5, 2, 4};
    model->mean = 0;
    for (int i = 0; i < model->count; i++) {
        model->mean += model->speeds[i] / model->count;
    }
    for (int i = 0; i < feature_count(model); i++) {
        model->weights[i] = 1;
    }
    double best = factorise(model);
    for (int i = 0; i < feature_count(model); i++) {
        for (int other = 0; other < COUNT_OF(other_weights); other++) {
            const double kept = model->weights[i];
            model->weights[i] = other_weights[other];
            const double plausibility = factorise(model);
            model->weights[i] = plausibility > best ? model->weights[i] : kept;
            best = fmax(best, plausibility);
        }
    }
    factorise(model);
}

double cost_model_promise(const cost_model *model, int shape)
{
    double features[MOST_FEATURES] = {0};
    double row[MOST_POINTS];
    find_features(&model->shapes, shape, features);
    const double doubt =
        sqrt(model->variance * (explain(model, features, model->count, row) + roughness));
    const double lead = (model->mean + dot(row, model->whitened, model->count) - 1) / doubt;
    const double chance = erfc(-lead / M_SQRT2) / 2;
    const double density = exp(-lead * lead / 2) / sqrt(2 * M_PI);
    return doubt * (lead * chance + density);
}
