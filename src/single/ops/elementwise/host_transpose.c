#include "single/ops/elementwise/host.h"

#include "ops/elementwise/transpose.h"

FUNCTION void transpose_tile(int type, const host_launch *launch, const walk *places, i64 index)
{
    const tile own = find_tile(places, (int)places->dims, index);
    const i64 source_stride = places->strides[0][0];
    for (int column = 0; column < own.sides[1]; column++) {
        const i64 target = own.target + column * places->strides[MAP_INPUTS][1];
        for (int row = 0; row < own.sides[0]; row++) {
            const u64 bits =
                load_bits(type, launch->memory[0], own.source + row * source_stride + column);
            store_bits(type, launch->memory[1], target + row, bits);
        }
    }
}

FUNCTION void transpose_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const map_parameters *parameters = launch->parameters;
    for (i64 index = first; index < end; index++) {
        transpose_tile(parameters->types[0], launch, &parameters->places, index);
    }
}

HOST_KERNEL_ONCE(versions, transpose_groups);
host_function *const *const transpose_on_host = versions;
