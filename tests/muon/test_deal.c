// What any deal of matrices to ranks must satisfy.
#include "shard/methods/matrices/deal.h"
#include "support/checks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static dealt_matrix *random_matrices(uint64_t *seed, int32_t count, int shapes, int ranks)
{
    dealt_matrix *matrices = host_array(count, sizeof *matrices);
    for (int32_t i = 0; i < count; i++) {
        uint64_t shape = random_bits(seed) % shapes;
        matrices[i].rows = 1 + (int64_t)(random_bits(&shape) % 5000);
        matrices[i].columns = 1 + (int64_t)(random_bits(&shape) % 5000);
        matrices[i].cost = (double)(matrices[i].rows * matrices[i].rows * matrices[i].columns);
        matrices[i].tensor = i;
        matrices[i].rank = UNDEALT;
        matrices[i].group = (int32_t)(random_bits(seed) % 3);
        matrices[i].home = (int32_t)(random_bits(seed) % ranks);
    }
    return matrices;
}

static void check_each_is_dealt_once(const dealt_matrix *given, const dealt_matrix *dealt,
                                     int32_t count, int ranks)
{
    bool *seen = host_array(count, sizeof(bool));
    for (int32_t i = 0; i < count; i++) {
        assert_in_range(dealt[i].rank, i > 0 ? dealt[i - 1].rank : 0, ranks - 1);
        assert_true(have_one_shape(&dealt[i], &given[dealt[i].tensor]));
        assert_false(seen[dealt[i].tensor]);
        seen[dealt[i].tensor] = true;
    }
    free(seen);
}

static double speed_of(const double *marks, int rank)
{
    return marks ? marks[rank + 1] - marks[rank] : 1;
}

// No rank is done later than another would be that took its cheapest matrix.
static void check_balance(const dealt_matrix *dealt, int32_t count, int ranks, const double *marks)
{
    double *loads = host_array(ranks, sizeof(double));
    for (int32_t i = 0; i < count; i++) {
        loads[dealt[i].rank] += dealt[i].cost;
    }
    for (int32_t i = 0; i < count; i++) {
        const int own = dealt[i].rank;
        const bool is_cheapest = i + 1 == count || dealt[i + 1].rank != own;
        double soonest = INFINITY;
        for (int rank = 0; is_cheapest && rank < ranks; rank++) {
            soonest = fmin(soonest, (loads[rank] + dealt[i].cost) / speed_of(marks, rank));
        }
        assert_true(loads[own] / speed_of(marks, own) <= soonest * (1 + 1e-12));
    }
    free(loads);
}

// On a rank, a shape that has ended does not come again.
static void check_batches(const dealt_matrix *dealt, int32_t count)
{
    for (int32_t i = 1; i < count; i++) {
        const bool starts_a_shape = !have_one_shape(&dealt[i - 1], &dealt[i]);
        for (int32_t j = i - 1; starts_a_shape && j >= 0 && dealt[j].rank == dealt[i].rank; j--) {
            assert_false(have_one_shape(&dealt[j], &dealt[i]));
        }
    }
}

static void check_deal(uint64_t seed, int32_t count, int shapes, int ranks, const double *marks)
{
    dealt_matrix *given = random_matrices(&seed, count, shapes, ranks);
    dealt_matrix *dealt = host_array(count, sizeof *dealt);
    dealt_matrix *backwards = host_array(count, sizeof *backwards);
    for (int32_t i = 0; i < count; i++) {
        dealt[i] = backwards[count - 1 - i] = given[i];
    }
    assert_ok(deal_matrices(dealt, count, ranks, marks));
    assert_ok(deal_matrices(backwards, count, ranks, marks));
    assert_memory_equal(dealt, backwards, count * sizeof *dealt);
    check_each_is_dealt_once(given, dealt, count, ranks);
    check_balance(dealt, count, ranks, marks);
    check_batches(dealt, count);
    free(given);
    free(dealt);
    free(backwards);
}

static void random_deals_are_whole_balanced_and_batched(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 2000; i++) {
        const int32_t count = (int32_t)(random_bits(&seed) % 60);
        const int shapes = 1 + (int)(random_bits(&seed) % 12);
        double marks[21] = {0};
        for (int rank = 1; rank < COUNT_OF(marks); rank++) {
            marks[rank] = marks[rank - 1] + exp(2 * (double)random_float(&seed));
        }
        check_deal(i, count, shapes, 1 + (int)(random_bits(&seed) % 20), i % 2 ? marks : NULL);
    }
}

static void a_hundred_thousand_matrices_on_4096_ranks(void **state)
{
    (void)state;
    check_deal(1, 100000, 4, 4096, NULL);
    check_deal(2, 100000, 100000, 4096, NULL);
}

static void matrices_stay_at_home_where_that_is_balanced(void **state)
{
    (void)state;
    dealt_matrix matrices[12];
    for (int i = 0; i < COUNT_OF(matrices); i++) {
        matrices[i] =
            (dealt_matrix){8, 8, .cost = 1, .tensor = i, .home = 2 - i / 4, .rank = UNDEALT};
    }
    assert_ok(deal_matrices(matrices, COUNT_OF(matrices), 3, NULL));
    for (int i = 0; i < COUNT_OF(matrices); i++) {
        assert_int_equal(matrices[i].rank, matrices[i].home);
    }
}

static void new_matrices_fill_up_beside_those_that_stay(void **state)
{
    (void)state;
    dealt_matrix matrices[6] = {{.cost = 2, .rank = 0}, {.cost = 2, .tensor = 1, .rank = 0}};
    for (int i = 2; i < COUNT_OF(matrices); i++) {
        matrices[i] = (dealt_matrix){.cost = 1, .tensor = i, .rank = UNDEALT};
    }
    assert_ok(deal_matrices(matrices, COUNT_OF(matrices), 2, NULL));
    for (int i = 0; i < COUNT_OF(matrices); i++) {
        assert_int_equal(matrices[i].rank, matrices[i].tensor >= 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_deals_are_whole_balanced_and_batched),
        cmocka_unit_test(a_hundred_thousand_matrices_on_4096_ranks),
        cmocka_unit_test(matrices_stay_at_home_where_that_is_balanced),
        cmocka_unit_test(new_matrices_fill_up_beside_those_that_stay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
