// The memories of every operation's kernel, and their elements. WGSL cannot pass a binding to a
// function, so they go by number: 0 to 2 are only read, and OUTPUT and SECOND_OUTPUT are written.
// An index counts elements from the start of the memory. With constants for `memory` and `dtype`,
// the tests here cost nothing.
#include "int64.wgsl"
#include "quads.wgsl"

const OUTPUT = 3u;
const SECOND_OUTPUT = 4u;

@group(0) @binding(0) var<storage> quads_0: array<vec4u>;
@group(0) @binding(1) var<storage> quads_1: array<vec4u>;
@group(0) @binding(2) var<storage> quads_2: array<vec4u>;
@group(0) @binding(3) var<storage, read_write> quads_3: array<vec4u>;
@group(0) @binding(4) var<storage, read_write> quads_4: array<vec4u>;
@group(0) @binding(19) var<storage, read_write> words_3: array<atomic<u32>>;
@group(0) @binding(20) var<storage, read_write> words_4: array<atomic<u32>>;

fn type_size(dtype: u32) -> u32 {
    switch dtype {
        case UINT8: { return 1; }
        case BF16, FP16, UINT16: { return 2; }
        case FP64, INT64: { return 8; }
        default: { return 4; }
    }
}

fn is_float(dtype: u32) -> bool {
    return dtype == FP32 || dtype == BF16 || dtype == FP16 || dtype == FP64;
}

// ---- Words. An address counts bytes from the start of the binding.

fn address_of(memory: u32, dtype: u32, index: u32) -> u32 {
    return first_byte(memory) + index * type_size(dtype);
}

fn load_word(memory: u32, address: u32) -> u32 {
    let quad = address / 16;
    let lane = address / 4 % 4;
    switch memory {
        case 0: { return quads_0[quad][lane]; }
        case 1: { return quads_1[quad][lane]; }
        case 2: { return quads_2[quad][lane]; }
        case 3: { return quads_3[quad][lane]; }
        default: { return quads_4[quad][lane]; }
    }
}

fn store_word(memory: u32, address: u32, word: u32) {
    if memory == OUTPUT {
        atomicStore(&words_3[address / 4], word);
    } else {
        atomicStore(&words_4[address / 4], word);
    }
}

// Other threads may be writing the rest of the word.
fn flip_bits(memory: u32, address: u32, flipped: u32) {
    if memory == OUTPUT {
        atomicXor(&words_3[address / 4], flipped);
    } else {
        atomicXor(&words_4[address / 4], flipped);
    }
}

// ---- One element

fn load_bits(memory: u32, dtype: u32, index: u32) -> int64 {
    let address = address_of(memory, dtype, index);
    let word = load_word(memory, address);
    switch type_size(dtype) {
        case 8: { return int64(word, load_word(memory, address + 4)); }
        case 4: { return int64_of(word); }
        default: { return int64_of(extractBits(word, address % 4 * 8, type_size(dtype) * 8)); }
    }
}

// Keeps the low bits.
fn store_bits(memory: u32, dtype: u32, index: u32, bits: int64) {
    let address = address_of(memory, dtype, index);
    let size = type_size(dtype);
    if size < 4 {
        let old = load_word(memory, address);
        flip_bits(memory, address, old ^ insertBits(old, bits.x, address % 4 * 8, size * 8));
        return;
    }
    store_word(memory, address, bits.x);
    if size == 8 {
        store_word(memory, address + 4, bits.y);
    }
}

// From the bits of an integer of any type.
fn widen_integer(dtype: u32, bits: int64) -> int64 {
    return select(bits, int64_of_signed(i32(bits.x)), dtype == INT32);
}

// These four take FP32, BF16 or FP16.

fn decode_float(dtype: u32, bits: int64) -> f32 {
    return decode_floats(dtype, vec4u(bits.x)).x;
}

fn encode_float(dtype: u32, value: f32) -> int64 {
    return int64_of(encode_floats(dtype, vec4f(value)).x);
}

fn load_float(memory: u32, dtype: u32, index: u32) -> f32 {
    return decode_float(dtype, load_bits(memory, dtype, index));
}

fn store_float(memory: u32, dtype: u32, index: u32, value: f32) {
    store_bits(memory, dtype, index, encode_float(dtype, value));
}

// ---- Four neighbours of up to 4 bytes each, which start on a multiple of their whole size

fn load_quad(memory: u32, dtype: u32, index: u32) -> vec4u {
    let address = address_of(memory, dtype, index);
    let size = type_size(dtype);
    if size < 4 {
        let last = load_word(memory, address + 4 * (size - 1));
        return unpack_quad(size, vec4u(load_word(memory, address), last, 0, 0));
    }
    switch memory {
        case 0: { return quads_0[address / 16]; }
        case 1: { return quads_1[address / 16]; }
        default: { return quads_2[address / 16]; }
    }
}

fn store_quad(memory: u32, dtype: u32, index: u32, bits: vec4u) {
    let address = address_of(memory, dtype, index);
    let size = type_size(dtype);
    let words = pack_quad(size, bits & vec4u(0xffffffffu >> (32 - 8 * min(size, 4))));
    if size < 4 {
        store_word(memory, address, words.x);
        if size == 2 {
            store_word(memory, address + 4, words.y);
        }
    } else if memory == OUTPUT {
        quads_3[address / 16] = words;
    } else {
        quads_4[address / 16] = words;
    }
}
