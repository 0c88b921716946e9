// Many small allocations that are freed together. A pile starts as zeros.
#pragma once

#include "base/status.h"

#include <stddef.h>
#include <stdint.h>

typedef struct pile {
    struct pile_block *top;
} pile;

// Makes the zeroed array `pointer` of `count` elements. It is not null even when empty.
#define PILE_ARRAY(heap, pointer, count)                                                           \
    (((pointer) = pile_take(heap, count, sizeof *(pointer))) ? INSTEP_OK : FAIL_NO_MEMORY())

void *pile_take(pile *heap, int64_t count, size_t element_size);
instep_status pile_copy_text(pile *heap, const char *text, const char **copy);
void pile_free(pile *heap);
