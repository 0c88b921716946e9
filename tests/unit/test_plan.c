// Properties that every plan has, over seeded random models.
#include "base/arithmetic.h"
#include "shard/plan.h"
#include "support/harness.h"

#include "update/tables.h"

#include <stdlib.h>

enum { SEEDS = 3000, MOST_TENSORS = 40, MOST_UNITS = 6 };

typedef struct example {
    plan_options options;
    plan_tensor tensors[MOST_TENSORS];
    int32_t count;
    plan plan;
} example;

static int64_t below(uint64_t *random, int64_t limit)
{
    return (int64_t)(random_bits(random) % (uint64_t)limit);
}

static int64_t draw_count(uint64_t *random)
{
    const int64_t counts[] = {
        below(random, 3),
        below(random, 5000),
        (1 + below(random, 9)) * BLOCK_ELEMENTS - 1 + below(random, 3),
        below(random, 3000000),
        below(random, INT64_C(1) << 36),
    };
    return counts[below(random, COUNT_OF(counts) - (below(random, 8) > 0))];
}

static int draw_divisor(uint64_t *random, int ranks)
{
    int divisor = 1 + (int)below(random, ranks);
    while (ranks % divisor != 0) {
        divisor++;
    }
    return divisor;
}

static example draw_example(uint64_t seed)
{
    uint64_t *random = &seed;
    example drawn = {0};
    const int ranks[] = {1, 2, 3, 4, 6, 7, 8, 60, 61};
    const int64_t bucket_bytes[] = {0, 1, 50000, 5000000, INT64_MAX};
    drawn.options.ranks = ranks[below(random, COUNT_OF(ranks))];
    drawn.options.stage = (int)below(random, 4);
    drawn.options.shards = drawn.options.stage > 0 ? draw_divisor(random, drawn.options.ranks) : 1;
    drawn.options.reproducible = below(random, 3) == 0;
    drawn.options.pool_units = 1 + (int32_t)below(random, MOST_UNITS + 1);
    drawn.options.accumulates = below(random, 2);
    drawn.options.bucket_bytes = bucket_bytes[below(random, COUNT_OF(bucket_bytes))];
    drawn.count = (int32_t)below(random, MOST_TENSORS + 1);
    tensor_kind kinds[3];
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        const uint64_t bits = random_bits(random);
        kinds[i] = (tensor_kind){bits & 1 ? INSTEP_BF16 : INSTEP_FP32,
                                 bits & 2 ? INSTEP_BF16 : INSTEP_FP32,
                                 (bits & 28) == 0,
                                 bits & 32 && drawn.options.stage < 3,
                                 bits & 64,
                                 (bits & 28) == 4};
    }
    const int64_t kind_count = 1 + below(random, COUNT_OF(kinds));
    for (int32_t t = 0; t < drawn.count; t++) {
        drawn.tensors[t].count = draw_count(random);
        drawn.tensors[t].kind = kinds[below(random, kind_count)];
        drawn.tensors[t].unit = below(random, 5) == 0 ? (int32_t)below(random, MOST_UNITS)
                                                      : t * MOST_UNITS / drawn.count;
    }
    assert_ok(plan_make(&drawn.options, 0, drawn.tensors, drawn.count, &drawn.plan));
    return drawn;
}

typedef void property(const example *drawn);

static void holds_for_every_seed(void **state)
{
    property *const *check = *state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        example drawn = draw_example(seed);
        (*check)(&drawn);
        plan_free(&drawn.plan);
    }
}

static plan_segment owned_by(const example *drawn, int32_t tensor, int rank)
{
    const plan_place *place = &drawn->plan.places[tensor];
    return plan_owned(&drawn->options, &drawn->plan.buckets[place->bucket], place->offset,
                      drawn->tensors[tensor].count, rank);
}

static void segments_tile_each_tensor_on_block_edges(const example *drawn)
{
    for (int32_t t = 0; t < drawn->count; t++) {
        const tensor_kind *kind = &drawn->tensors[t].kind;
        const bool sharded = drawn->options.shards > 1 &&
                             (!kind->frozen || (drawn->options.stage == 3 && !kind->sparse));
        const plan_place *place = &drawn->plan.places[t];
        const int64_t slice = drawn->plan.buckets[place->bucket].elements / drawn->options.shards;
        int64_t covered = 0;
        for (int rank = 0; rank < drawn->options.shards; rank++) {
            const plan_segment part = owned_by(drawn, t, rank);
            if (!sharded) {
                assert_true(part.begin == 0 && part.count == drawn->tensors[t].count);
            } else if (part.count != 0) {
                assert_int_equal(part.begin, covered);
                assert_int_equal(part.begin % BLOCK_ELEMENTS, 0);
                assert_int_equal((place->offset + part.begin) / slice, rank);
                assert_int_equal((place->offset + part.begin + part.count - 1) / slice, rank);
                covered += part.count;
            }
        }
        assert_int_equal(covered, sharded ? drawn->tensors[t].count : 0);
    }
}

static void buckets_hold_each_tensor_once_with_little_padding(const example *drawn)
{
    // Where ranks add up parts across the groups, each must get whole blocks.
    const plan_options *options = &drawn->options;
    const bool among_all = options->reproducible || options->shards == 1;
    const int64_t round = (among_all ? options->ranks : options->shards) * (int64_t)BLOCK_ELEMENTS;
    int32_t seen = 0;
    for (int32_t b = 0; b < drawn->plan.bucket_count; b++) {
        const plan_bucket *bucket = &drawn->plan.buckets[b];
        assert_true(b == 0 || bucket->first_tensor > bucket[-1].first_tensor);
        int64_t end = 0;
        int32_t members = 0;
        for (int32_t t = bucket->first_tensor; t != NO_INDEX; t = drawn->plan.places[t].next) {
            const tensor_kind *kind = &drawn->tensors[t].kind;
            assert_int_equal(drawn->plan.places[t].bucket, b);
            assert_in_range(drawn->plan.places[t].offset, end, end + BLOCK_ELEMENTS - 1);
            assert_true(kind->weight_type == bucket->kind.weight_type &&
                        kind->frozen == bucket->kind.frozen &&
                        kind->sparse == bucket->kind.sparse &&
                        kind->caller_weights == bucket->kind.caller_weights);
            assert_true(!has_dense_gradient(kind) ||
                        kind->gradient_type == bucket->kind.gradient_type);
            assert_true(options->stage < 3 || drawn->tensors[t].unit == bucket->unit);
            end = drawn->plan.places[t].offset + drawn->tensors[t].count;
            members++;
        }
        assert_int_equal(members, bucket->tensor_count);
        assert_in_range(bucket->elements, end, end + round - 1);
        assert_int_equal(bucket->elements % round, 0);
        seen += members;
    }
    assert_int_equal(seen, drawn->count);
}

static bool overlap(plan_range a, plan_range b)
{
    return a.arena == b.arena && a.bytes > 0 && b.bytes > 0 && a.offset < b.offset + b.bytes &&
           b.offset < a.offset + a.bytes;
}

static void assert_within_arena(const plan *made, plan_range range)
{
    assert_true(range.offset >= 0 && range.offset + range.bytes <= made->arena_bytes[range.arena]);
    assert_int_equal(range.offset % 256, 0);
}

static void only_inboxes_that_take_turns_share_memory(const example *drawn)
{
    const plan *made = &drawn->plan;
    assert_within_arena(made, made->receiver);
    for (int32_t b = 0; b < made->bucket_count; b++) {
        const plan_bucket *bucket = &made->buckets[b];
        assert_within_arena(made, bucket->weights);
        assert_within_arena(made, bucket->inbox);
        assert_within_arena(made, bucket->sum);
        assert_false(overlap(bucket->inbox, made->receiver));
        assert_true(bucket->waits_for == NO_INDEX || bucket->waits_for > b);
        for (int32_t later = b + 1; later < made->bucket_count; later++) {
            const plan_bucket *other = &made->buckets[later];
            assert_false(overlap(bucket->weights, other->weights));
            assert_false(overlap(bucket->sum, other->sum) || overlap(bucket->sum, other->inbox) ||
                         overlap(bucket->inbox, other->sum));
            // Buckets drain from the last, so all from `waits_for` on are done by then.
            if (overlap(bucket->inbox, other->inbox)) {
                assert_in_range(bucket->waits_for, b + 2, later);
            }
        }
    }
}

static void stages_2_and_3_hold_a_share_of_the_gradient_and_a_window_a_kind(const example *drawn)
{
    const plan *made = &drawn->plan;
    if (drawn->options.stage < 2 || drawn->options.shards == 1) {
        return;
    }
    int64_t elements = 0;
    int64_t largest = 0;
    for (int32_t b = 0; b < made->bucket_count; b++) {
        const plan_bucket *bucket = &made->buckets[b];
        elements += bucket->kind.frozen || bucket->kind.sparse ? 0 : bucket->elements;
        largest = bucket->elements > largest ? bucket->elements : largest;
    }
    assert_int_equal(made->arena_bytes[ARENA_GRADIENTS], 4 * elements / drawn->options.shards);
    assert_true(made->arena_bytes[ARENA_WINDOWS] - made->receiver.bytes <=
                largest * 4 * 2 * 3 + 4 * elements / 4);
}

static void the_receiver_has_a_block_from_every_sender(const example *drawn)
{
    const plan_options *options = &drawn->options;
    for (int32_t b = 0; options->ranks > 1 && b < drawn->plan.bucket_count; b++) {
        const plan_bucket *bucket = &drawn->plan.buckets[b];
        const instep_dtype type = bucket->kind.gradient_type;
        if (bucket->elements > 0 && has_dense_gradient(&bucket->kind) &&
            plan_route(options) != ROUTE_LOCAL_SUM &&
            (options->reproducible || type == INSTEP_BF16)) {
            const int64_t senders =
                plan_sums_across_groups(options, type) ? options->ranks : options->shards;
            assert_true(drawn->plan.receiver.bytes >=
                        senders * BLOCK_ELEMENTS * instep_dtype_size(type));
        }
    }
}

// Adds each unit's bytes to `unit_bytes`.
static plan_pool pool_of(const example *drawn, int64_t unit_bytes[MOST_UNITS])
{
    for (int32_t b = 0; b < drawn->plan.bucket_count; b++) {
        const plan_bucket *bucket = &drawn->plan.buckets[b];
        unit_bytes[bucket->unit] += plan_pooled_bytes(&drawn->options, bucket);
    }
    return plan_make_pool(&drawn->options, unit_bytes, MOST_UNITS);
}

static void stage_3_holds_a_share_of_the_weights_and_a_bounded_pool(const example *drawn)
{
    int64_t shared = 0;
    int64_t whole = 0;
    for (int32_t b = 0; b < drawn->plan.bucket_count; b++) {
        const plan_bucket *bucket = &drawn->plan.buckets[b];
        const bool is_shared =
            drawn->options.stage == 3 && drawn->options.shards > 1 && !bucket->kind.sparse;
        const int64_t bytes = bucket->elements * instep_dtype_size(bucket->kind.weight_type);
        *(is_shared ? &shared : &whole) += bucket->kind.caller_weights ? 0 : bytes;
    }
    assert_int_equal(drawn->plan.arena_bytes[ARENA_WEIGHTS],
                     whole + shared / drawn->options.shards);
    int64_t unit_bytes[MOST_UNITS] = {0};
    const plan_pool pool = pool_of(drawn, unit_bytes);
    int64_t largest = 0;
    for (int unit = 0; unit < MOST_UNITS; unit++) {
        largest = larger(largest, unit_bytes[unit]);
        shared -= unit_bytes[unit];
    }
    assert_int_equal(shared, 0);
    assert_int_equal(pool.berths, smaller(drawn->options.pool_units, MOST_UNITS));
    assert_in_range(pool.bytes, largest, pool.berths * largest);
}

static void any_units_fit_in_any_berths(const example *drawn)
{
    int64_t bytes[MOST_UNITS] = {0};
    const plan_pool pool = pool_of(drawn, bytes);
    plan_range seats[MOST_UNITS * MOST_UNITS];
    for (int seat = 0; seat < pool.berths * MOST_UNITS; seat++) {
        const int berth = seat / MOST_UNITS;
        const int unit = seat % MOST_UNITS;
        seats[seat] = (plan_range){0, plan_berth_offset(&pool, berth, bytes[unit]), bytes[unit]};
        assert_in_range(seats[seat].offset, 0, pool.bytes - bytes[unit]);
        assert_int_equal(seats[seat].offset % 256, 0);
        for (int other = 0; other < berth * MOST_UNITS; other++) {
            assert_true(other % MOST_UNITS == unit || !overlap(seats[seat], seats[other]));
        }
    }
}

static void a_sparse_table_has_no_inbox_and_no_sum(const example *drawn)
{
    for (int32_t b = 0; b < drawn->plan.bucket_count; b++) {
        const plan_bucket *bucket = &drawn->plan.buckets[b];
        assert_true(!bucket->kind.sparse || bucket->inbox.bytes + bucket->sum.bytes == 0);
    }
}

static void three_buckets_can_fill_at_once(void **state)
{
    (void)state;
    enum { TENSORS = 40 };
    plan_tensor tensors[TENSORS];
    for (int32_t t = 0; t < TENSORS; t++) {
        tensors[t] = (plan_tensor){
            .count = 5000, .kind = {.weight_type = INSTEP_FP32, .gradient_type = INSTEP_FP32}};
    }
    const plan_options options = {.ranks = 2, .shards = 2, .stage = 2, .bucket_bytes = 20000};
    plan made;
    assert_ok(plan_make(&options, 0, tensors, TENSORS, &made));
    assert_int_equal(made.bucket_count, TENSORS);
    for (int32_t b = 0; b < TENSORS; b++) {
        assert_true(made.buckets[b].waits_for == NO_INDEX || made.buckets[b].waits_for >= b + 3);
    }
    plan_free(&made);
}

static void a_large_model_is_balanced_over_many_ranks(void **state)
{
    (void)state;
    enum { TENSORS = 100000, RANKS = 4096 };
    plan_tensor *tensors = calloc(TENSORS, sizeof *tensors);
    assert_non_null(tensors);
    int64_t total = 0;
    for (int32_t t = 0; t < TENSORS; t++) {
        tensors[t].count = t % 2 ? 8100000 : 1600;
        tensors[t].kind = (tensor_kind){.weight_type = INSTEP_BF16, .gradient_type = INSTEP_BF16};
        total += tensors[t].count;
    }
    const plan_options options = {.ranks = RANKS, .shards = RANKS, .stage = 2};
    plan made;
    assert_ok(plan_make(&options, 0, tensors, TENSORS, &made));
    for (int rank = 0; rank < RANKS; rank += 585) {
        int64_t owned = 0;
        for (int32_t t = 0; t < TENSORS; t++) {
            const plan_place *place = &made.places[t];
            owned += plan_owned(&options, &made.buckets[place->bucket], place->offset,
                                tensors[t].count, rank)
                         .count;
        }
        assert_true((double)owned < 1.01 * (double)total / RANKS);
    }
    assert_true(made.buckets[made.bucket_count - 1].weights.offset > INT64_C(1) << 39);
    plan_free(&made);
    free(tensors);
}

#define PROPERTY(check)                                                                            \
    {                                                                                              \
#check, holds_for_every_seed, NULL, NULL, &(property *)                                    \
        {                                                                                          \
            check                                                                                  \
        }                                                                                          \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        PROPERTY(segments_tile_each_tensor_on_block_edges),
        PROPERTY(buckets_hold_each_tensor_once_with_little_padding),
        PROPERTY(only_inboxes_that_take_turns_share_memory),
        PROPERTY(stages_2_and_3_hold_a_share_of_the_gradient_and_a_window_a_kind),
        PROPERTY(the_receiver_has_a_block_from_every_sender),
        PROPERTY(stage_3_holds_a_share_of_the_weights_and_a_bounded_pool),
        PROPERTY(any_units_fit_in_any_berths),
        PROPERTY(a_sparse_table_has_no_inbox_and_no_sum),
        cmocka_unit_test(three_buckets_can_fill_at_once),
        cmocka_unit_test(a_large_model_is_balanced_over_many_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
