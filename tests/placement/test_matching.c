// The matching, against trying every assignment.
#include "collective/affinity/matching.h"
#include "support/harness.h"

enum { MOST_RANKS = 6, MOST_DEVICES = 5 };

typedef struct problem {
    int ranks;
    int devices;
    int32_t distances[MOST_RANKS * MOST_DEVICES];
} problem;

// The three measures as the digits of one number, or INT64_MAX if a rank cannot reach its device.
static int64_t score(const problem *given, const int *taken)
{
    int64_t loads[MOST_DEVICES] = {0};
    int64_t distance = 0;
    int64_t order = 0;
    for (int rank = 0; rank < given->ranks; rank++) {
        const int32_t step = given->distances[rank * given->devices + taken[rank]];
        if (step == OUT_OF_REACH) {
            return INT64_MAX;
        }
        loads[taken[rank]]++;
        distance += step;
        order += (int64_t)taken[rank] * (given->ranks - rank);
    }
    int64_t crowding = 0;
    for (int device = 0; device < given->devices; device++) {
        crowding += loads[device] * loads[device];
    }
    return (crowding * 100000 + distance) * 1000 + order;
}

static int64_t best_score(const problem *given)
{
    int taken[MOST_RANKS + 1] = {0};
    int64_t best = INT64_MAX;
    while (taken[given->ranks] == 0) {
        const int64_t tried = score(given, taken);
        best = tried < best ? tried : best;
        for (int rank = 0; ++taken[rank] == given->devices && rank < given->ranks; rank++) {
            taken[rank] = 0;
        }
    }
    return best;
}

static int random_below(uint64_t *seed, int end)
{
    return (int)(random_bits(seed) % (uint64_t)end);
}

static problem random_problem(uint64_t *seed)
{
    problem made = {.ranks = 1 + random_below(seed, MOST_RANKS)};
    made.devices = 1 + random_below(seed, MOST_DEVICES);
    const int farthest = random_below(seed, 2) ? 3 : 4000; // With many ties, or few.
    const int hidden_in_four = random_below(seed, 4);
    int32_t *distance = made.distances;
    for (int rank = 0; rank < made.ranks; rank++) {
        const int surely_seen = random_below(seed, made.devices);
        for (int device = 0; device < made.devices; device++) {
            const bool is_hidden = device != surely_seen && random_below(seed, 4) < hidden_in_four;
            *distance++ = is_hidden ? OUT_OF_REACH : random_below(seed, farthest);
        }
    }
    return made;
}

static void no_assignment_is_better(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 5000; trial++) {
        const problem given = random_problem(&seed);
        int taken[MOST_RANKS];
        assert_ok(match_ranks(given.ranks, given.devices, given.distances, taken));
        assert_int_equal(score(&given, taken), best_score(&given));
    }
}

static void an_early_rank_gives_way(void **state)
{
    (void)state;
    int taken[2];
    assert_ok(match_ranks(2, 2, (const int32_t[]){0, 1, 0, 9}, taken));
    assert_memory_equal(taken, ((const int[]){1, 0}), sizeof taken);
}

static void equal_ranks_fill_the_devices_in_order(void **state)
{
    (void)state;
    enum { RANKS = 256, DEVICES = 64 };
    static const int32_t distances[RANKS * DEVICES];
    int taken[RANKS];
    assert_ok(match_ranks(RANKS, DEVICES, distances, taken));
    for (int rank = 0; rank < RANKS; rank++) {
        assert_int_equal(taken[rank], rank / 4);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_assignment_is_better),
        cmocka_unit_test(an_early_rank_gives_way),
        cmocka_unit_test(equal_ranks_fill_the_devices_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
