#include "shard/methods/lbfgs/history.h"

#include "base/arithmetic.h"
#include "base/array.h"

#include <stdlib.h>

// PyTorch's.
static const double least_curvature = 1e-10;

// For a pair: each of its vectors' products with the gradient, and with the new y.
enum { WITH_GRADIENT, WITH_CHANGE, FACTORS };
typedef double pair_products[PAIR_VECTORS][FACTORS];

instep_status history_make(int32_t capacity, int32_t first_vector, history *made)
{
    *made = (history){0};
    TRY(NEW_ARRAY(made->pairs, capacity));
    made->capacity = capacity;
    for (int32_t i = 0; i < capacity; i++) {
        made->pairs[i].vectors[PAIR_STEP] = first_vector++;
        made->pairs[i].vectors[PAIR_CHANGE] = first_vector++;
        TRY(NEW_ARRAY(made->pairs[i].products, capacity));
    }
    const int64_t listed = ((int64_t)capacity + 1) * PAIR_VECTORS;
    TRY(NEW_ARRAY(made->terms, listed));
    return NEW_ARRAY(made->products, listed * FACTORS);
}

void history_free(history *past)
{
    for (int32_t i = 0; i < past->capacity; i++) {
        free(past->pairs[i].products);
    }
    free(past->pairs);
    free(past->terms);
    free(past->products);
}

void history_inherit(history *past, const history *previous)
{
    past->count = previous->count;
    for (int32_t i = 0; i < previous->capacity; i++) {
        const pair *old = &previous->pairs[i];
        memcpy(past->pairs[i].vectors, old->vectors, sizeof old->vectors);
        memcpy(past->pairs[i].products, old->products, previous->capacity * sizeof *old->products);
    }
}

int64_t history_record_count(int32_t pairs)
{
    return 1 + (int64_t)pairs * (pairs + 1L) / 2 * PAIR_VECTORS;
}

void history_save(const history *past, double *record)
{
    *record++ = past->count;
    for (int64_t i = 0; i < past->count; i++) {
        memcpy(record, past->pairs[i].products, (past->count - i) * sizeof *past->pairs->products);
        record += (past->count - i) * PAIR_VECTORS;
    }
}

void history_load(history *past, const double *record)
{
    const int64_t saved = (int64_t)*record++;
    past->count = (int32_t)smaller(saved, past->capacity);
    for (int64_t i = 0; i < past->count; i++) {
        memcpy(past->pairs[i].products, record, (past->count - i) * sizeof *past->pairs->products);
        record += (saved - i) * PAIR_VECTORS;
    }
}

// Returns the end of the list.
static term *list_pairs(const history *past, term *list)
{
    for (int32_t i = 0; i < past->count; i++) {
        *list++ = (term){past->pairs[i].vectors[PAIR_STEP], 0};
        *list++ = (term){past->pairs[i].vectors[PAIR_CHANGE], 0};
    }
    return list;
}

void history_forget_products(history *past)
{
    past->pairs[0].products[0][PAIR_STEP] = NAN;
}

instep_status history_refresh(history *past, vector_space *space)
{
    if (past->count == 0 || !isnan(past->pairs[0].products[0][PAIR_STEP])) {
        return INSTEP_OK;
    }
    list_pairs(past, past->terms);
    pair_products *found = (pair_products *)past->products;
    // The newest last, as it has the mark.
    for (int64_t i = past->count - 1; i >= 0; i--) {
        const int32_t change = past->pairs[i].vectors[PAIR_CHANGE];
        const int32_t older = past->count - (int32_t)i;
        TRY(space_multiply(space, past->terms + i * PAIR_VECTORS, older * PAIR_VECTORS, change,
                           change, past->products));
        for (int32_t age = 0; age < older; age++) {
            for (int vector = 0; vector < PAIR_VECTORS; vector++) {
                past->pairs[i].products[age][vector] = found[age][vector][WITH_CHANGE];
            }
        }
    }
    return INSTEP_OK;
}

// The new pair takes the last place, whose vectors are free or the oldest, and moves to the front.
static void remember(history *past, int32_t most, int32_t fresh[PAIR_VECTORS], pair_products *found)
{
    past->count = (int32_t)smaller(past->count + 1, most);
    pair newest = past->pairs[past->count - 1];
    for (int vector = 0; vector < PAIR_VECTORS; vector++) {
        const int32_t freed = newest.vectors[vector];
        newest.vectors[vector] = fresh[vector];
        fresh[vector] = freed;
        for (int32_t i = 0; i < past->count; i++) {
            newest.products[i][vector] = found[i][vector][WITH_CHANGE];
        }
    }
    memmove(past->pairs + 1, past->pairs, (past->count - 1) * sizeof newest);
    past->pairs[0] = newest;
}

// The y of pair `newer` times a vector of pair `older`, which may be the same pair.
static double product(const history *past, int32_t newer, int32_t older, int vector)
{
    return past->pairs[newer].products[older - newer][vector];
}

// The two loops. `of` has a term for each vector of each pair. Returns the gradient's coefficient.
static double find_coefficients(const history *past, pair_products *found, term (*of)[PAIR_VECTORS])
{
    // The book's alphas, which make q = -g - sum(alpha y).
    for (int32_t i = 0; i < past->count; i++) {
        double with_q = -found[i][PAIR_STEP][WITH_GRADIENT];
        for (int32_t newer = 0; newer < i; newer++) {
            with_q -= of[newer][PAIR_STEP].coefficient * product(past, newer, i, PAIR_STEP);
        }
        of[i][PAIR_STEP].coefficient = with_q / product(past, i, i, PAIR_STEP);
    }
    // r starts as q times the newest pair's scale.
    const double scale =
        past->count > 0 ? product(past, 0, 0, PAIR_STEP) / product(past, 0, 0, PAIR_CHANGE) : 1;
    for (int32_t i = 0; i < past->count; i++) {
        of[i][PAIR_CHANGE].coefficient = -scale * of[i][PAIR_STEP].coefficient;
    }
    // It gains (alpha - beta) s for each pair, from the oldest on.
    for (int32_t i = past->count - 1; i >= 0; i--) {
        double with_r = -scale * found[i][PAIR_CHANGE][WITH_GRADIENT];
        for (int32_t other = 0; other < past->count; other++) {
            const double changes = other < i ? product(past, other, i, PAIR_CHANGE)
                                             : product(past, i, other, PAIR_CHANGE);
            with_r += of[other][PAIR_CHANGE].coefficient * changes;
        }
        for (int32_t older = i + 1; older < past->count; older++) {
            with_r += of[older][PAIR_STEP].coefficient * product(past, i, older, PAIR_STEP);
        }
        of[i][PAIR_STEP].coefficient -= with_r / product(past, i, i, PAIR_STEP);
    }
    return -scale;
}

instep_status history_direct(history *past, vector_space *space, int32_t most,
                             int32_t fresh[PAIR_VECTORS], int32_t gradient, int32_t direction)
{
    past->count = (int32_t)smaller(past->count, most);
    term *terms = past->terms;
    terms[PAIR_STEP].vector = fresh[PAIR_STEP];
    terms[PAIR_CHANGE].vector = fresh[PAIR_CHANGE];
    term *end = list_pairs(past, terms + PAIR_VECTORS);
    TRY(space_multiply(space, terms, (int32_t)(end - terms), gradient, fresh[PAIR_CHANGE],
                       past->products));

    pair_products *found = (pair_products *)past->products;
    const double curvature = found[0][PAIR_STEP][WITH_CHANGE];
    if (curvature > least_curvature && isfinite(curvature + found[0][PAIR_CHANGE][WITH_CHANGE])) {
        remember(past, most, fresh, found);
    } else {
        found++;
    }
    end = list_pairs(past, terms);
    *end++ = (term){gradient, find_coefficients(past, found, (term(*)[PAIR_VECTORS])terms)};
    return space_combine(space, terms, (int32_t)(end - terms), direction);
}
