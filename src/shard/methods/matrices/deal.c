// The dearest matrices go first, each to the rank that would be done with it soonest.
#include "shard/methods/matrices/deal.h"

#include "base/arithmetic.h"
#include "base/array.h"

#include <stdlib.h>

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

typedef struct hand {
    double cost;
    double speed;
    int32_t rank;
} hand;

typedef struct dealer {
    int ranks;
    const double *marks;
    hand *hands;    // A heap, with the one that would be done soonest first.
    double offered; // The cost that this order is for. Among equal ranks any will do, so it is 0.
    int32_t *owed;  // For each rank: how many matrices of the present shape it has yet to get.
    int32_t *turns; // The ranks that get that shape, once for each matrix.
} dealer;

static int compare_matrices(const void *first, const void *second)
{
    const dealt_matrix *a = first;
    const dealt_matrix *b = second;
    const int orders[] = {COMPARE(a->rank, b->rank),   COMPARE(b->cost, a->cost),
                          COMPARE(a->rows, b->rows),   COMPARE(a->columns, b->columns),
                          COMPARE(a->group, b->group), COMPARE(a->tensor, b->tensor)};
    int i = 0;
    while (i + 1 < COUNT_OF(orders) && orders[i] == 0) {
        i++;
    }
    return orders[i];
}

static bool is_sooner(const dealer *table, hand a, hand b)
{
    const double first = (a.cost + table->offered) * b.speed;
    const double second = (b.cost + table->offered) * a.speed;
    return first != second ? first < second : a.rank < b.rank;
}

static void sift_down(dealer *table, int at)
{
    hand *hands = table->hands;
    const hand moved = hands[at];
    for (int child = 2 * at + 1; child < table->ranks; child = 2 * at + 1) {
        child += child + 1 < table->ranks && is_sooner(table, hands[child + 1], hands[child]);
        if (is_sooner(table, moved, hands[child])) {
            break;
        }
        hands[at] = hands[child];
        at = child;
    }
    hands[at] = moved;
}

static void order_hands(dealer *table)
{
    for (int at = table->ranks / 2; at >= 0; at--) {
        sift_down(table, at);
    }
}

// Returns that hand's rank.
static int32_t add_to_soonest(dealer *table, double cost)
{
    if (table->marks && cost != table->offered) {
        table->offered = cost;
        order_hands(table);
    }
    const int32_t rank = table->hands[0].rank;
    table->hands[0].cost += cost;
    sift_down(table, 0);
    return rank;
}

// The costs settle how many each rank gets. Which ones is free, so all that can stay at home.
static void deal_one_shape(dealer *table, dealt_matrix *matrices, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        table->turns[i] = add_to_soonest(table, matrices->cost);
        table->owed[table->turns[i]]++;
    }
    for (int32_t i = 0; i < count; i++) {
        if (table->owed[matrices[i].home] > 0) {
            matrices[i].rank = matrices[i].home;
            table->owed[matrices[i].home]--;
        }
    }
    const int32_t *turn = table->turns;
    for (int32_t i = 0; i < count; i++) {
        if (matrices[i].rank == UNDEALT) {
            while (table->owed[*turn] == 0) {
                turn++;
            }
            matrices[i].rank = *turn;
            table->owed[*turn]--;
        }
    }
}

static instep_status deal_all(dealer *table, dealt_matrix *matrices, int32_t count)
{
    TRY(NEW_ARRAY(table->hands, table->ranks));
    TRY(NEW_ARRAY(table->owed, table->ranks));
    TRY(NEW_ARRAY(table->turns, count));
    for (int rank = 0; rank < table->ranks; rank++) {
        const double speed = table->marks ? table->marks[rank + 1] - table->marks[rank] : 1;
        table->hands[rank] = (hand){.speed = speed, .rank = rank};
    }
    qsort(matrices, count, sizeof *matrices, compare_matrices);
    int32_t undealt = count;
    for (; undealt > 0 && matrices[undealt - 1].rank != UNDEALT; undealt--) {
        table->hands[matrices[undealt - 1].rank].cost += matrices[undealt - 1].cost;
    }
    order_hands(table);
    for (int32_t first = 0, end = 0; first < undealt; first = end) {
        while (end < undealt && have_one_shape(&matrices[first], &matrices[end]) &&
               matrices[first].cost == matrices[end].cost) {
            end++;
        }
        deal_one_shape(table, matrices + first, end - first);
    }
    qsort(matrices, count, sizeof *matrices, compare_matrices);
    return INSTEP_OK;
}

instep_status deal_matrices(dealt_matrix *matrices, int32_t count, int ranks, const double *marks)
{
    dealer table = {.ranks = ranks, .marks = marks};
    const instep_status status = deal_all(&table, matrices, count);
    free(table.hands);
    free(table.owed);
    free(table.turns);
    return status;
}
