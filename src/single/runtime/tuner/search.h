// Which shape to try next. It is pure: the same seed and the same times give the same shapes.
#pragma once

#include "base/status.h"
#include "single/runtime/tuner/grid.h"

typedef struct search search;

instep_status search_create(const grid *shapes, instep_search strategy, uint64_t seed,
                            search **created);
void search_destroy(search *self);

// One that has not been reported. There must be one left.
int search_next(search *self);

// `seconds` is 0 for a shape that was rejected.
void search_report(search *self, int shape, double seconds);
