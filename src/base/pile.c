#include "base/pile.h"

#include "base/arithmetic.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

typedef struct pile_block {
    struct pile_block *below;
    int64_t used;
    int64_t room;
    alignas(max_align_t) char bytes[];
} pile_block;

void *pile_take(pile *heap, int64_t count, size_t element_size)
{
    int64_t bytes = 0;
    if (count < 0 || !checked_multiply(count, (int64_t)element_size, &bytes) ||
        bytes > INT64_MAX / 2) {
        return NULL;
    }
    bytes = round_up(bytes, alignof(max_align_t));
    if (!heap->top || heap->top->room - heap->top->used < bytes) {
        const int64_t room = larger(bytes, 64 * KIB);
        pile_block *added = calloc(1, sizeof *added + (size_t)room);
        if (!added) {
            return NULL;
        }
        added->below = heap->top;
        added->room = room;
        heap->top = added;
    }
    heap->top->used += bytes;
    return heap->top->bytes + heap->top->used - bytes;
}

instep_status pile_copy_text(pile *heap, const char *text, const char **copy)
{
    const size_t bytes = strlen(text) + 1;
    char *made = NULL;
    TRY(PILE_ARRAY(heap, made, (int64_t)bytes));
    *copy = memcpy(made, text, bytes);
    return INSTEP_OK;
}

void pile_free(pile *heap)
{
    while (heap->top) {
        pile_block *freed = heap->top;
        heap->top = freed->below;
        free(freed);
    }
}
