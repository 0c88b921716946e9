// What L-BFGS remembers of the curvature, and the direction that follows from it.
//
// The two-loop recursion (Nocedal and Wright, algorithm 7.4) would take a dot product, and so an
// all-reduce, for each pair in each loop. Here it runs on the host, on the coefficients of the
// direction, from products that one launch takes all at once.
#pragma once

#include "shard/methods/lbfgs/space.h"

// A vector for each step s, and one for the change y in the gradient along it.
enum { PAIR_STEP, PAIR_CHANGE, PAIR_VECTORS };

typedef struct pair {
    int32_t vectors[PAIR_VECTORS];
    // Of its y with its own vectors, and then with those of each older pair. Counted from the pair
    // itself, they stay in place as it ages.
    double (*products)[PAIR_VECTORS];
} pair;

typedef struct history {
    int32_t capacity;
    int32_t count;
    pair *pairs; // The newest first. Those beyond `count` hold vectors that are free.
    // Room for all pairs, a new one and the gradient.
    term *terms;
    double *products;
} history;

// The pairs get the vectors from `first_vector` on. Call history_free even if this fails.
instep_status history_make(int32_t capacity, int32_t first_vector, history *made);
void history_free(history *past);

// Takes over the pairs of a history with no more capacity, and the same first vector.
void history_inherit(history *past, const history *previous);

// As numbers: how many pairs there are, and then each one's products. A history with less capacity
// loads the newest.
int64_t history_record_count(int32_t pairs);
void history_save(const history *past, double *record);
void history_load(history *past, const double *record);

// After the pairs' vectors were written from outside: marks their products as unknown, which a
// record keeps. history_refresh() takes them anew, if need be. That is collective, and blocks.
void history_forget_products(history *past);
instep_status history_refresh(history *past, vector_space *space);

// Remembers a new pair unless its curvature is too slight, keeps the newest `most`, and writes
// minus the inverse Hessian times `gradient` to `direction`. `fresh` holds the new pair's vectors,
// and gets two that are free. Collective. Blocks.
instep_status history_direct(history *past, vector_space *space, int32_t most,
                             int32_t fresh[PAIR_VECTORS], int32_t gradient, int32_t direction);
