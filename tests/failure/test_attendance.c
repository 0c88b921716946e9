// A roll call's words and turns, for a job far larger than any that the tests can start.
#include "support/harness.h"

#include "collective/attendance.h"

#include <stdio.h>

enum { RANKS = 8192, RANKS_A_HOST = 8, HOSTS = RANKS / RANKS_A_HOST };

// Null for a missing rank.
typedef const char *call_finder(int rank);

static void check_words(bool is_dealt_round, call_finder *call_of, const char *expected)
{
    attendance roll;
    assert_ok(attendance_open(&roll, RANKS));
    for (int rank = 0; rank < RANKS; rank++) {
        snprintf(roll.hosts[rank], sizeof roll.hosts[rank], "n%d",
                 is_dealt_round ? rank % HOSTS : rank / RANKS_A_HOST);
        if (call_of(rank)) {
            attendance_note(&roll, rank, call_of(rank));
            attendance_note(&roll, rank, "a second answer");
        }
    }
    char words[1024];
    attendance_describe(&roll, words, sizeof words);
    assert_string_equal(words, expected);
    attendance_close(&roll);
}

static const char *a_node_and_two_more_are_dead(int rank)
{
    return rank / RANKS_A_HOST == 3 || rank == RANKS - 3 || rank == RANKS - 1 ? NULL : "a step";
}

static const char *a_dealt_node_is_dead(int rank)
{
    return rank % HOSTS == 5 ? NULL : "a step";
}

static const char *half_are_dead(int rank)
{
    return rank < RANKS / 2 ? NULL : "a step";
}

static const char *one_saves(int rank)
{
    return rank == 9 ? "a save" : "a step";
}

static const char *all_step(int rank)
{
    (void)rank;
    return "a step";
}

static void the_words_stay_few(void **state)
{
    (void)state;
    check_words(false, a_node_and_two_more_are_dead,
                "missing: ranks 24-31 on n3, ranks 8189, 8191 on n1023");
    check_words(true, a_dealt_node_is_dead, "missing: ranks 5, 1029, 2053, 3077, ... on n5");
    check_words(false, half_are_dead,
                "missing: ranks 0-7 on n0, ranks 8-15 on n1, ranks 16-23 on n2, ranks 24-31 on n3, "
                "and 4064 more");
    check_words(false, one_saves,
                "no rank is missing, but rank 9 on n1 is in a save; ranks 0-7 on n0, ranks 8, "
                "10-15 on n1, ranks 16-23 on n2, ranks 24-31 on n3, and 8160 more are in a step");
    check_words(false, all_step,
                "no rank is missing, and all are in that call: one came late, or a device or the "
                "network is stuck");
}

static void one_rank_goes_first_in_any_run_of_survivors(void **state)
{
    (void)state;
    for (int first = 0; first < RANKS; first += 97) {
        for (int end = first + 1; end <= RANKS; end += 1009) {
            int counts[14] = {0}; // By turn, of which there are log2(RANKS) + 1.
            for (int rank = first; rank < end; rank++) {
                assert_in_range(attendance_turn(rank, RANKS), 0, COUNT_OF(counts) - 1);
                counts[attendance_turn(rank, RANKS)]++;
            }
            int earliest = 0;
            while (counts[earliest] == 0) {
                earliest++;
            }
            assert_int_equal(counts[earliest], 1);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_words_stay_few),
        cmocka_unit_test(one_rank_goes_first_in_any_run_of_survivors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
