// Properties of the pool's arithmetic, against a plain search of all blocks.
#include "base/arithmetic.h"
#include "runtime/pool_suites.h"
#include "single/runtime/memory/heap.h"
#include "support/checks.h"

enum { SHELVES = 3, SLABS = 5, SLOTS = 64, TURNS = 6000, SLAB_BYTES = 64 * BLOCK_ALIGNMENT };

static void sizes_fit_and_waste_little(void **state)
{
    (void)state;
    uint64_t seed = 1;
    const int64_t limits[] = {0, 1000, 3 * MIB, 128 * MIB, INT64_MAX};
    for (int turn = 0; turn < 20000; turn++) {
        const int64_t power = (int64_t)1 << random_bits(&seed) % 61;
        const int64_t bytes = turn % 2 ? power : 1 + (int64_t)(random_bits(&seed) % power);
        const sizing_rules rules = {INSTEP_POOL_BEST_FIT + random_bits(&seed) % 3,
                                    limits[random_bits(&seed) % COUNT_OF(limits)],
                                    turn % 3 ? 0 : BLOCK_ALIGNMENT};
        const sizing got = sizing_for(&rules, bytes);
        assert_in_range(got.least, bytes, bytes + rules.red_zone + BLOCK_ALIGNMENT - 1);
        assert_in_range(got.exact, got.least, got.slab);
        assert_int_equal((got.least | got.slab | got.exact) % BLOCK_ALIGNMENT, 0);
        if (tier_splits(got.tier)) {
            assert_true(got.least >= bytes + rules.red_zone && got.slab <= rules.largest_split);
            assert_true(got.slab - got.least < 16 * MIB);
        } else {
            assert_in_range(got.slab, got.least, smaller(got.most, got.least + got.least / 4));
        }
    }
}

static const block *search_all(const heap *self, const shelf *from, int64_t bytes)
{
    const block *best = NULL;
    EACH_BLOCK(each, self) {
        if (each->shelf != from || each->bytes < bytes) {
            continue;
        }
        const bool by_size = best && !self->is_first_fit && each->bytes != best->bytes;
        if (!best || (by_size ? each->bytes < best->bytes : each->slab->age < best->slab->age)) {
            best = each;
        }
    }
    return best;
}

// Blocks tile their slabs, can be found by any byte, and are merged wherever they may be.
static void assert_sound(const heap *self)
{
    int64_t shelved = 0;
    EACH_BLOCK(each, self) {
        const block *next = each->after;
        assert_true(each->bytes > 0 && (each->before || each->offset == 0));
        assert_int_equal(each->offset + each->bytes, next ? next->offset : SLAB_BYTES);
        assert_true(!next ||
                    (next->before == each && (!each->shelf || each->shelf != next->shelf)));
        const tree_key last = {(uintptr_t)each->slab->handle, each->offset + each->bytes - 1};
        int64_t start = 0;
        assert_ptr_equal(heap_block_at(self, last, &start), each);
        assert_int_equal(start, each->bytes - 1);
        shelved += each->shelf ? each->bytes : 0;
    }
    assert_int_equal(self->bytes_shelved, shelved);
}

static void take_turn(heap *self, shelf *shelves, block **slot, int64_t turn, uint64_t *seed)
{
    shelf *chosen = &shelves[random_bits(seed) % SHELVES];
    if (turn % 50 == 0) {
        heap_move(self, &shelves[1 + turn % 100 / 50], turn - 20, shelves, 0, NULL);
        heap_set_first_fit(self, random_bits(seed) % 2);
    } else if (*slot) {
        const tree_key place = {(uintptr_t)(*slot)->slab->handle, (*slot)->offset};
        heap_put(self, *slot, chosen, turn, turn % 2 ? shelves : NULL);
        const block *merged = heap_block_at(self, place, &(int64_t){0});
        assert_true(merged->shelf == chosen && merged->stamp == turn);
        *slot = NULL;
    } else {
        const sizing wanted = {.least = (1 + (int64_t)(random_bits(seed) % 12)) * BLOCK_ALIGNMENT};
        *slot = heap_find(chosen, TIER_SMALL, &wanted);
        assert_ptr_equal(*slot, search_all(self, chosen, wanted.least));
        if (*slot) {
            heap_take(self, *slot, wanted.least);
            assert_int_equal((*slot)->bytes, wanted.least);
        }
    }
}

static void blocks_are_chosen_split_and_merged_as_they_should(void **state)
{
    (void)state;
    static char buffers[SLABS];
    heap self = {0};
    shelf shelves[SHELVES] = {0};
    block *slots[SLOTS] = {0};
    for (int i = 0; i < SLABS; i++) {
        const instep_memory span = {&buffers[i], 0, SLAB_BYTES};
        assert_ok(heap_add_slab(&self, span.handle, span, TIER_SMALL, shelves, &(block *){NULL}));
    }
    uint64_t seed = 7;
    for (int turn = 1; turn <= TURNS; turn++) {
        take_turn(&self, shelves, &slots[random_bits(&seed) % SLOTS], turn, &seed);
        assert_sound(&self);
    }
    for (int i = 0; i < SLOTS; i++) {
        if (slots[i]) {
            heap_put(&self, slots[i], shelves, 0, NULL);
        }
    }
    for (int i = 1; i < SHELVES; i++) {
        heap_move(&self, &shelves[i], INT64_MAX, shelves, 0, NULL);
    }
    assert_true(self.splits > TURNS / 10 && self.merges == self.splits);
    assert_null(heap_block_at(&self, (tree_key){(uintptr_t)buffers, SLAB_BYTES}, &(int64_t){0}));
    while (!LIST_EMPTY(&self.slabs)) {
        assert_null(LIST_FIRST(&self.slabs)->first->after);
        heap_remove_slab(&self, LIST_FIRST(&self.slabs));
    }
    assert_true(shelf_is_empty(shelves) && self.bytes_reserved == 0);
    heap_clear(&self);
}

int run_pool_heap_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_fit_and_waste_little),
        cmocka_unit_test(blocks_are_chosen_split_and_merged_as_they_should),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
