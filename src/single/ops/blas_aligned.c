// Where a matrix lies must not change a product's bits, so one that is not aligned is copied.
#include "base/arithmetic.h"
#include "base/array.h"
#include "single/ops/blas.h"

#include <stdlib.h>

static const char room_key;

// Outgrown room stays until the device closes: freeing it would wait for every stream.
static instep_status find_room(instep_device *device, int64_t bytes, instep_memory *found)
{
    instep_memory *room = device_attached(device, &room_key);
    if (!room) {
        TRY(NEW_ARRAY(room, 1));
        TRY(device_attach(device, &room_key, room, free));
    }
    if (room->bytes < bytes) {
        instep_memory grown = {0};
        TRY(device_allocate(device, larger(bytes, 2 * room->bytes), &grown));
        *room = grown;
    }
    *found = *room;
    return INSTEP_OK;
}

// 0 if it can stay where it is.
static int64_t room_for(const instep_device *device, const blas_matrix *matrix)
{
    const bool is_aligned = device_flatten(device, matrix->memory).offset % BLAS_ALIGNMENT == 0;
    return is_aligned ? 0 : round_up(matrix->memory.bytes, BLAS_ALIGNMENT);
}

instep_status blas_multiply_aligned(instep_device *device, const blas_product *product)
{
    blas_product moved = *product;
    blas_matrix *const matrices[] = {&moved.a, &moved.b, &moved.c};
    const int64_t bytes =
        room_for(device, &moved.a) + room_for(device, &moved.b) + room_for(device, &moved.c);
    instep_memory room = {0};
    TRY(find_room(device, bytes, &room));
    int64_t used = 0;
    for (int i = 0; i < COUNT_OF(matrices); i++) {
        const int64_t taken = room_for(device, matrices[i]);
        if (taken > 0) {
            const instep_memory copy = memory_part(room, used, matrices[i]->memory.bytes);
            const bool is_read = matrices[i] != &moved.c || product->beta != 0;
            TRY(is_read ? device_copy(device, matrices[i]->memory, copy) : INSTEP_OK);
            matrices[i]->memory = copy;
            used += taken;
        }
    }
    TRY(blas_multiply(device, &moved));
    return room_for(device, &product->c) > 0
               ? device_copy(device, moved.c.memory, product->c.memory)
               : INSTEP_OK;
}
