#include "base/array.h"

#include "base/arithmetic.h"

#include <stdlib.h>
#include <string.h>

void *array_new(int64_t count, size_t element_size)
{
    return calloc((size_t)larger(count, 1), element_size);
}

instep_status array_reserve(void *pointer_address, int64_t *capacity, int64_t count,
                            size_t element_size)
{
    if (count <= *capacity) {
        return INSTEP_OK;
    }
    const int64_t grown = larger(count, 2 * *capacity);
    void *elements = NULL;
    memcpy(&elements, pointer_address, sizeof elements);
    elements = realloc(elements, (size_t)grown * element_size);
    if (!elements) {
        return FAIL_NO_MEMORY();
    }
    memcpy(pointer_address, &elements, sizeof elements);
    *capacity = grown;
    return INSTEP_OK;
}
