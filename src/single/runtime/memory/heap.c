#include "single/runtime/memory/heap.h"

#include "base/arithmetic.h"
#include "base/array.h"

#include <stdlib.h>

// ---- Blocks

// Null if the host is out of memory.
static block *new_block(heap *self, slab *home, int64_t offset, int64_t bytes)
{
    block *made = self->spares;
    if (made) {
        self->spares = made->next;
    } else if (!(made = malloc(sizeof *made))) {
        return NULL;
    }
    // Field by field, as zeroing the trees' nodes too would take a good part of an allocation.
    made->slab = home;
    made->offset = offset;
    made->bytes = bytes;
    made->before = made->after = NULL;
    made->tenancy = (tenancy){0};
    const tree_key place = {(uintptr_t)home->span.handle, (uint64_t)(home->span.offset + offset)};
    tree_insert(&self->places, &made->by_place, place, 0);
    return made;
}

static void discard_block(heap *self, block *unused)
{
    tree_remove(&self->places, &unused->by_place);
    unused->next = self->spares;
    self->spares = unused;
}

static void shelve(heap *self, block *vacant, shelf *home, int64_t stamp)
{
    // A slab that cannot be split is always chosen by its size.
    const bool by_age = self->is_first_fit && tier_splits(vacant->slab->tier);
    const tree_key key = {by_age ? 0 : (uint64_t)vacant->bytes,
                          vacant->slab->age + (uint64_t)vacant->offset};
    tree_insert(&home->tiers[vacant->slab->tier], &vacant->by_fit, key, vacant->bytes);
    vacant->shelf = home;
    vacant->stamp = stamp;
    self->bytes_shelved += vacant->bytes;
}

static void unshelve(heap *self, block *vacant)
{
    tree_remove(&vacant->shelf->tiers[vacant->slab->tier], &vacant->by_fit);
    vacant->shelf = NULL;
    self->bytes_shelved -= vacant->bytes;
}

block *heap_block_at(const heap *self, tree_key place, int64_t *start)
{
    tree_node *node = tree_last_up_to(&self->places, place);
    if (!node || node->key.major != place.major) {
        return NULL;
    }
    block *found = TREE_OWNER(node, block, by_place);
    *start = (int64_t)(place.minor - node->key.minor);
    return (uint64_t)*start < (uint64_t)found->bytes ? found : NULL;
}

// ---- Slabs

instep_status heap_add_slab(heap *self, void *handle, instep_memory span, tier use, shelf *home,
                            block **whole)
{
    slab *added = NULL;
    TRY(NEW_ARRAY(added, 1));
    *added = (slab){.handle = handle, .span = span, .tier = use, .age = self->next_age};
    added->first = new_block(self, added, 0, span.bytes);
    if (!added->first) {
        free(added);
        return FAIL_NO_MEMORY();
    }
    LIST_INSERT_HEAD(&self->slabs, added, link);
    self->next_age += (uint64_t)span.bytes;
    self->bytes_reserved += span.bytes;
    shelve(self, added->first, home, 0);
    *whole = added->first;
    return INSTEP_OK;
}

void heap_remove_slab(heap *self, slab *removed)
{
    for (block *each = removed->first; each; each = each->after) {
        if (each->shelf) {
            unshelve(self, each);
        }
        discard_block(self, each);
    }
    self->bytes_reserved -= removed->span.bytes;
    LIST_REMOVE(removed, link);
    free(removed);
}

void heap_clear(heap *self)
{
    while (self->spares) {
        block *spare = self->spares;
        self->spares = spare->next;
        free(spare);
    }
}

// ---- Splitting and merging

block *heap_find(const shelf *from, tier among, const sizing *wanted)
{
    tree_node *node = tree_first_of_size(&from->tiers[among], wanted->least);
    if (!node || among == TIER_UNPOOLED || (among == TIER_WHOLE && node->size > wanted->most)) {
        return NULL;
    }
    return TREE_OWNER(node, block, by_fit);
}

void heap_take(heap *self, block *found, int64_t bytes)
{
    shelf *home = found->shelf;
    unshelve(self, found);
    if (found->bytes == bytes || !tier_splits(found->slab->tier)) {
        return;
    }
    block *rest = new_block(self, found->slab, found->offset + bytes, found->bytes - bytes);
    if (!rest) {
        return; // The whole block will do.
    }
    rest->before = found;
    rest->after = found->after;
    if (rest->after) {
        rest->after->before = rest;
    }
    found->after = rest;
    found->bytes = bytes;
    shelve(self, rest, home, found->stamp);
    self->splits++;
}

static void absorb_next(heap *self, block *first)
{
    block *second = first->after;
    first->bytes += second->bytes;
    first->after = second->after;
    if (first->after) {
        first->after->before = first;
    }
    discard_block(self, second);
    self->merges++;
}

// Takes a neighbour off its shelf, if it is one to merge with.
static bool joins(heap *self, block *neighbour, const shelf *home, const shelf *also,
                  int64_t *stamp)
{
    const shelf *theirs = neighbour ? neighbour->shelf : NULL;
    if (!theirs || (theirs != home && theirs != also)) {
        return false;
    }
    *stamp = theirs == home ? larger(*stamp, neighbour->stamp) : *stamp;
    unshelve(self, neighbour);
    return true;
}

void heap_put(heap *self, block *freed, shelf *home, int64_t stamp, const shelf *also)
{
    freed->tenancy = (tenancy){0};
    while (joins(self, freed->after, home, also, &stamp)) {
        absorb_next(self, freed);
    }
    while (joins(self, freed->before, home, also, &stamp)) {
        freed = freed->before;
        absorb_next(self, freed);
    }
    shelve(self, freed, home, stamp);
}

void heap_move(heap *self, shelf *from, int64_t up_to, shelf *to, int64_t stamp, const shelf *also)
{
    for (int each = 0; each < TIER_COUNT; each++) {
        for (tree_node *node = tree_first_of_size(&from->tiers[each], 0); node;) {
            block *moved = TREE_OWNER(node, block, by_fit);
            node = tree_next(node);
            if (moved->stamp <= up_to) {
                unshelve(self, moved);
                heap_put(self, moved, to, stamp, also);
            }
        }
    }
}

void heap_set_first_fit(heap *self, bool is_first_fit)
{
    self->is_first_fit = is_first_fit;
    EACH_BLOCK(each, self) {
        shelf *home = each->shelf;
        if (home) {
            unshelve(self, each);
            shelve(self, each, home, each->stamp);
        }
    }
}

bool shelf_is_empty(const shelf *asked)
{
    bool is_empty = true;
    for (int each = 0; each < TIER_COUNT; each++) {
        is_empty &= !asked->tiers[each].root;
    }
    return is_empty;
}
