// Predicts a shape's speed from those of others: a Gaussian process, which also knows how unsure it
// is. How far likeness reaches along each axis is fitted to the measurements.
#pragma once

#include "single/runtime/tuner/grid.h"

// The axes, and the sum of all levels: with values that double, that is the work of a group.
enum { MOST_FEATURES = INSTEP_MAX_TUNER_AXES + 1, MOST_POINTS = 128 };

typedef struct cost_model {
    grid shapes;
    int count;
    double features[MOST_POINTS][MOST_FEATURES];
    double speeds[MOST_POINTS];

    // What fitting gives.
    double weights[MOST_FEATURES];
    double mean;
    double variance;
    double factor[MOST_POINTS][MOST_POINTS]; // Cholesky's, of the points' likenesses.
    double whitened[MOST_POINTS];
} cost_model;

// Speeds go from 0 to 1, which is the best so far. At most MOST_POINTS may be added.
void cost_model_clear(cost_model *model, const grid *shapes);
void cost_model_add(cost_model *model, int shape, double speed);
void cost_model_fit(cost_model *model);

// By how much the shape is expected to beat a speed of 1.
double cost_model_promise(const cost_model *model, int shape);
