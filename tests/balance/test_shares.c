// The arithmetic of load balancing: from a text to speeds, to marks, to slices.
#include "shard/plan.h"
#include "shard/speeds/list.h"
#include "shard/speeds/shares.h"
#include "support/checks.h"

#include "update/tables.h"

#include <math.h>
#include <stdlib.h>

enum { SEEDS = 1500, MOST_SHARDS = 40, TENSORS = 3 };

// ---- Slices

typedef struct example {
    plan_options options;
    double speeds[MOST_SHARDS];
    plan_tensor tensors[TENSORS];
} example;

static int below(uint64_t *random, int limit)
{
    return (int)(random_bits(random) % (uint64_t)limit);
}

// Speeds come alike, near each other, or far apart; and tensors have up to 2^48 elements.
static example draw_example(uint64_t seed)
{
    const int shards = 2 + below(&seed, MOST_SHARDS - 1);
    example drawn = {.options = {.ranks = shards * (1 + below(&seed, 3)),
                                 .shards = shards,
                                 .stage = 3,
                                 .reproducible = below(&seed, 2),
                                 .bucket_bytes = INT64_MAX}};
    const double spreads[] = {0, 0.1, 3, 600};
    const double spread = spreads[below(&seed, COUNT_OF(spreads))];
    for (int shard = 0; shard < shards; shard++) {
        drawn.speeds[shard] = shard == 0 ? 2 : exp(spread * random_float(&seed));
    }
    for (int t = 0; t < TENSORS; t++) {
        drawn.tensors[t] = (plan_tensor){
            .count = (int64_t)(random_bits(&seed) >> (16 + below(&seed, 48))),
            .kind = {.weight_type = INSTEP_BF16, .gradient_type = INSTEP_BF16},
        };
    }
    return drawn;
}

static void check_proportions(const example *drawn, const plan_bucket *bucket)
{
    const plan_options *options = &drawn->options;
    const int replicas = options->ranks / options->shards;
    const int64_t grain = (int64_t)BLOCK_ELEMENTS * (options->reproducible ? replicas : 1);
    double all = 0;
    for (int shard = 0; shard < options->shards; shard++) {
        all += drawn->speeds[shard];
    }
    const cut slices = plan_slices(options, bucket);
    const cut parts = plan_slices_in_parts(options, bucket);
    assert_int_equal(cut_edge(&slices, 0), 0);
    assert_int_equal(cut_edge(&slices, options->shards), bucket->elements);
    for (int shard = 0; shard < options->shards; shard++) {
        const int64_t size = cut_size(&slices, shard);
        assert_in_range(size, 0, cut_largest(&slices));
        assert_int_equal(size % grain, 0);
        assert_near((double)size, drawn->speeds[shard] / all * (double)bucket->elements,
                    1.01 * (double)grain);
        for (int part = 0; options->reproducible && part < replicas; part++) {
            assert_int_equal(cut_edge(&parts, shard * replicas + part),
                             cut_edge(&slices, shard) + part * (size / replicas));
        }
    }
}

// The shards' segments follow each other, and the runs that checkpoints list say the same.
static void check_segments(const example *drawn, const plan *made, int tensor)
{
    const int64_t count = drawn->tensors[tensor].count;
    const int64_t offset = made->places[tensor].offset;
    const cut slices = plan_slices(&drawn->options, made->buckets);
    cut_run run = {0};
    int64_t covered = 0;
    for (int shard = 0; shard < drawn->options.shards; shard++) {
        const plan_segment part = plan_owned(&drawn->options, made->buckets, offset, count, shard);
        if (part.count == 0) {
            assert_true(shard >= run.first + run.parts);
            continue;
        }
        assert_int_equal(part.begin, covered);
        assert_int_equal(part.begin % BLOCK_ELEMENTS, 0);
        if (shard >= run.first + run.parts) {
            run = cut_first_run(&slices, offset + covered, count - covered);
            assert_int_equal(run.first, shard);
        }
        assert_int_equal(run.each, part.count);
        covered += part.count;
    }
    assert_int_equal(covered, count);
}

static void slices_are_in_proportion_and_tile_every_tensor(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        example drawn = draw_example(seed);
        double *marks = NULL;
        assert_ok(shares_mark(drawn.speeds, drawn.options.shards, &marks));
        drawn.options.marks = marks;
        const int shard = (int)(seed % drawn.options.shards);
        plan made;
        assert_ok(plan_make(&drawn.options, shard, drawn.tensors, TENSORS, &made));
        check_proportions(&drawn, made.buckets);
        for (int t = 0; t < TENSORS; t++) {
            check_segments(&drawn, &made, t);
        }
        const cut slices = plan_slices(&drawn.options, made.buckets);
        assert_int_equal(made.arena_bytes[ARENA_WEIGHTS], 2 * cut_size(&slices, shard));
        assert_int_equal(made.arena_bytes[ARENA_GRADIENTS], 4 * cut_size(&slices, shard));
        plan_free(&made);
        free(marks);
    }
}

// ---- Marks

static void equal_speeds_have_no_marks_and_huge_ones_do_not_overflow(void **state)
{
    (void)state;
    double *marks = NULL;
    assert_ok(shares_mark((double[]){0.1, 0.1, 0.1}, 3, &marks));
    assert_null(marks);
    assert_ok(shares_mark((double[]){1.5e308, 5e-324, 1.5e308}, 3, &marks));
    assert_memory_equal(marks, ((double[]){0, 0.5, 0.5, 1}), 4 * sizeof *marks);
    free(marks);
}

static void measured_speeds_that_are_near_count_as_equal(void **state)
{
    (void)state;
    double noisy[] = {100, 86, 97, 93};
    assert_ok(shares_level(noisy, 4));
    assert_memory_equal(noisy, ((double[]){94, 94, 94, 94}), sizeof noisy);
    double mixed[] = {48, 100, 84, 52, 96};
    assert_ok(shares_level(mixed, 5));
    assert_memory_equal(mixed, ((double[]){50, 98, 84, 50, 98}), sizeof mixed);
}

// ---- Lists

static void lists_are_read_as_people_type_them(void **state)
{
    (void)state;
    const char *const texts[] = {"2.5,1,1",   " 2.5, 1, 1, ", "2.5 1 1",     "2.5:1:1",
                                 "2.5;1 * 2", "[2.5, 1, 1]",  "25e-1,1.,+1", "5/2,1*2"};
    double speeds[3];
    bool is_lone = true;
    for (int i = 0; i < COUNT_OF(texts); i++) {
        speeds[0] = speeds[1] = speeds[2] = 0;
        assert_ok(speed_list_read("X", texts[i], 3, speeds, &is_lone));
        assert_memory_equal(speeds, ((double[]){2.5, 1, 1}), sizeof speeds);
        assert_false(is_lone);
    }
    assert_ok(speed_list_read("X", "7", 3, speeds, &is_lone));
    assert_true(is_lone && speeds[0] == 7 && speeds[2] == 7);
    assert_ok(speed_list_read("X", "4,2", 1, speeds, &is_lone));
    assert_true(speeds[0] == 4 && speeds[1] == 7);
}

static void other_lists_are_refused(void **state)
{
    (void)state;
    const char *const texts[] = {"1,-1,1",  "1,0,1",   "1,nan,1", "1,1e999,1", "1,,1,1",
                                 "1.5.2,1", "1*0,1*3", "1*1.5",   "1*1e30",    "[1,1,1",
                                 "1,1,1]",  "2x,1,1",  "1,1/0,1", ""};
    double speeds[3];
    for (int i = 0; i < COUNT_OF(texts); i++) {
        assert_refused(speed_list_read("X", texts[i], 3, speeds, &(bool){false}), "X is", texts[i],
                       "a positive number for each rank");
    }
    assert_refused(speed_list_read("X", "1,2", 3, speeds, &(bool){false}), "lists 2 speeds");
    assert_refused(speed_list_read("X", "1*2e9,1*2e9", 3, speeds, &(bool){false}), "4000000000");
    assert_refused(speed_list_read("X", "\033[2J", 3, speeds, &(bool){false}), "\\x1b[2J");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slices_are_in_proportion_and_tile_every_tensor),
        cmocka_unit_test(equal_speeds_have_no_marks_and_huge_ones_do_not_overflow),
        cmocka_unit_test(measured_speeds_that_are_near_count_as_equal),
        cmocka_unit_test(lists_are_read_as_people_type_them),
        cmocka_unit_test(other_lists_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
