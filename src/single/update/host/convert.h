// Between a block of an array, in any format, and plain `real`s. Each dispatch is there to make a
// format a constant, so that the loop under it vectorises.
#pragma once

#include "base/arithmetic.h"
#include "single/runtime/host_kernel.h"

#include "update/formats.h"

typedef enum movement { LOAD, STORE_NEAREST, STORE_STOCHASTIC } movement;

typedef struct stored_block {
    int array;
    int format;
    void *data;
    int remainder; // The format of `remainders`. Only weights have them.
    void *remainders;
    int count;
    u64 noise_key;
    u32 first; // In the whole tensor.
} stored_block;

FUNCTION void move_as(movement way, int type, int remainder, stored_block block, real *values)
{
    INDEPENDENT_ITERATIONS
    for (int i = 0; i < block.count; i++) {
        if (way == LOAD) {
            values[i] = load_master(type, remainder, block.data, block.remainders, i);
        } else if (way == STORE_NEAREST) {
            store_real(type, block.data, i, values[i]);
        } else {
            store_master(type, remainder, block.data, block.remainders, i, values[i],
                         noise_at(block.noise_key, block.first + i, block.array));
        }
    }
}

FUNCTION void move_halves(movement way, int type, stored_block block, real *values)
{
    if (way == STORE_NEAREST || block.remainder == ABSENT) {
        move_as(way, type, ABSENT, block, values);
    } else if (block.remainder == REMAINDER_8) {
        move_as(way, type, REMAINDER_8, block, values);
    } else {
        move_as(way, type, exact_remainder(type), block, values);
    }
}

// The codes are padded to whole blocks, and `values` has room for one.
FUNCTION void move_bytes(movement way, int format, stored_block block, real *values)
{
    u8 *codes = block.data;
    u8 *run_bases = codes + BLOCK_ELEMENTS;
    const int padded = (int)round_up(block.count, BYTES_RUN);
    memset(values + block.count, 0, (padded - block.count) * sizeof *values);
    u32 bases[BLOCK_ELEMENTS];
    for (int run = 0; run < padded / BYTES_RUN; run++) {
        // Sizes are in the order of their bits, and a maximum of integers vectorises.
        i32 largest = 0;
        for (int i = run * BYTES_RUN; way != LOAD && i < (run + 1) * BYTES_RUN; i++) {
            const i32 size = (i32)float_bits(bytes_size(format, (float)values[i]));
            largest = size > largest ? size : largest;
        }
        if (way != LOAD) {
            run_bases[run] = (u8)bytes_base(format, bits_float((u32)largest));
        }
        for (int i = run * BYTES_RUN; i < (run + 1) * BYTES_RUN; i++) {
            bases[i] = run_bases[run];
        }
    }
    INDEPENDENT_ITERATIONS
    for (int i = 0; i < padded; i++) {
        if (way == LOAD) {
            values[i] = bytes_decode(format, bases[i], codes[i]);
        } else {
            codes[i] = (u8)bytes_encode(format, bases[i], (float)values[i],
                                        noise_at(block.noise_key, block.first + i, block.array));
        }
    }
}

FUNCTION void move_block(movement way, stored_block block, real *values)
{
    if (block.format == BF16) {
        move_halves(way, BF16, block, values);
    } else if (block.format == FP16) {
        move_halves(way, FP16, block, values);
    } else if (block.format == SIGNED_BYTES) {
        move_bytes(way, SIGNED_BYTES, block, values);
    } else if (block.format == UNSIGNED_BYTES) {
        move_bytes(way, UNSIGNED_BYTES, block, values);
    } else if (block.format == FP32) {
        move_as(way, FP32, ABSENT, block, values);
    } else {
        move_as(way, FP64, ABSENT, block, values);
    }
}

// The block's values: where they are if they need no conversion, and else in `buffer`.
FUNCTION real *values_of(stored_block block, real *buffer)
{
    if (block.format == REAL_TYPE) {
        return block.data;
    }
    move_block(LOAD, block, buffer);
    return buffer;
}

// The block of `array` that starts at element `start` of the segment.
FUNCTION stored_block block_of(const segment *part, u64 formats, int array, i64 start)
{
    const int format = format_in(formats, array);
    const int remainder = array == ARRAY_WEIGHTS ? format_in(formats, ARRAY_REMAINDER) : ABSENT;
    return (stored_block){
        .array = array,
        .format = format,
        .data = host_address(part->arrays[array] + format_offset(format, start)),
        .remainder = remainder,
        .remainders = host_address(part->arrays[ARRAY_REMAINDER] + format_offset(remainder, start)),
        .count = elements_from(part, start, BLOCK_ELEMENTS),
        .first = (u32)(part->begin + start),
    };
}
