// Where a matrix lies must not change a product's bits, so one that is not aligned is copied.
#include "base/arithmetic.h"
#include "single/ops/gemm/blas.h"

// 0 if it can stay where it is.
static int64_t room_for(const instep_device *device, const blas_matrix *matrix)
{
    const bool is_aligned = device_flatten(device, matrix->memory).offset % BLAS_ALIGNMENT == 0;
    return is_aligned ? 0 : round_up(matrix->memory.bytes, BLAS_ALIGNMENT);
}

static instep_status multiply_in(instep_device *device, const blas_product *product,
                                 instep_memory room)
{
    blas_product moved = *product;
    blas_matrix *const matrices[] = {&moved.a, &moved.b, &moved.c};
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

instep_status blas_multiply_aligned(instep_device *device, const blas_product *product)
{
    const int64_t bytes = room_for(device, &product->a) + room_for(device, &product->b) +
                          room_for(device, &product->c);
    instep_memory room = {0};
    TRY(device_borrow(device, bytes, &room));
    const instep_status status = multiply_in(device, product, room);
    device_give_back(device, room);
    return status;
}
