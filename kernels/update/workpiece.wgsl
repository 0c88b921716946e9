// How one thread of update.wgsl loads and stores its quad of each array. `which` is one of the
// ARRAYs, and always a constant, so that the tests of formats cost nothing.
#include "update/blocks.wgsl"
#include "update/master.wgsl"

const FIRST_ARRAY = 4u; // Among the launch's memories.

@group(0) @binding(2) var<storage, read> all_constants: array<u32>;
// For the ends of the caller's weights, and those that are not aligned.
@group(0) @binding(37) var<storage, read_write> weight_words: array<atomic<u32>>;
const_assert FIRST_ARRAY + ARRAY_WEIGHTS + 32 == 37;

// All of it lives in registers, and what a pass does not use is compiled away.
struct workpiece {
    place: block_place,
    thread: u32,
    count: u32, // Of its elements.
    constants: array<f32, VALUE_COUNT>,
    words: array<vec4u, ARRAY_COUNT>, // As they lie in memory.
    bases: array<u32, ARRAY_COUNT>,   // For the 8-bit formats: the word that has its run's.
    values: array<vec4f, ARRAY_COUNT>,
    squares: vec2f, // Its share of each norm.
}

var<private> piece: workpiece;

fn format_of(which: u32) -> u32 {
    return (select(FORMATS.x, FORMATS.y, which >= 8) >> (which % 8 * 4)) & 15;
}

fn size_of(which: u32) -> u32 {
    return format_size(format_of(which));
}

fn is_read(which: u32) -> bool {
    return (READS & (1u << which)) != 0;
}

// These may start and end anywhere. All the others are aligned and padded.
fn is_callers(which: u32) -> bool {
    return which == ARRAY_GRADIENT || which == ARRAY_WEIGHTS;
}

fn coefficient(word: u32) -> u32 {
    return all_constants[first_byte(2) / 4 + piece.place.tensor * coefficients_WORDS + word];
}

fn load_constant(index: u32) {
    piece.constants[index] = bitcast<f32>(coefficient(coefficients_narrow + index));
}

fn address_in_block(which: u32, offset: u32) -> u32 {
    return block_address(piece.place, FIRST_ARRAY, which, format_of(which)) + offset;
}

fn address_of(which: u32) -> u32 {
    return address_in_block(which, piece.thread * QUAD * size_of(which));
}

fn quad_of(which: u32) -> u32 {
    return address_of(which) / (QUAD * size_of(which));
}

// A rule may make anything of the elements past a tensor's end.
fn without_padding(values: vec4f) -> vec4f {
    return select(vec4f(), values, LANES < vec4u(piece.count));
}

// ---- The bases of the 8-bit formats. Four threads share one, and four of those share a word.

// For each state, the largest size that each thread has.
var<workgroup> thread_sizes: array<array<u32, THREADS>, MAX_STATES>;
const_assert BYTES_RUN == 4 * QUAD;

fn own_run() -> u32 {
    return piece.thread * QUAD / BYTES_RUN;
}

fn bases_word(which: u32) -> u32 {
    return address_in_block(which, BLOCK_ELEMENTS + own_run()) / 4;
}

fn own_base(which: u32) -> u32 {
    return (piece.bases[which] >> (own_run() % 4 * 8)) & 0xff;
}

fn largest_in_run(state: u32, run: u32) -> u32 {
    let sizes = &thread_sizes[state];
    return max(max((*sizes)[4 * run], (*sizes)[4 * run + 1]),
               max((*sizes)[4 * run + 2], (*sizes)[4 * run + 3]));
}

// The whole group must call it.
fn agree_on_bases(which: u32) {
    let format = format_of(which);
    let state = which - ARRAY_STATE;
    piece.values[which] = without_padding(piece.values[which]);
    let sizes = bytes_sizes(format, piece.values[which]);
    thread_sizes[state][piece.thread] = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
    storageBarrier(); // Every thread has read the old bases.
    workgroupBarrier();
    let runs = own_run() / 4 * 4 + LANES;
    let largest = vec4u(largest_in_run(state, runs.x), largest_in_run(state, runs.y),
                        largest_in_run(state, runs.z), largest_in_run(state, runs.w));
    let exists = runs * BYTES_RUN < vec4u(piece.place.count);
    piece.bases[which] = pack_quad(1, select(vec4u(), bytes_bases(format, largest), exists)).x;
}

// ---- Loading. All loads come before any decoding, so that none waits for another.

fn load(which: u32) {
    piece.words[which] = fetch(which, quad_of(which));
    if is_bytes(format_of(which)) {
        piece.bases[which] = fetch(which, bases_word(which)).x;
    }
}

fn loaded_bits(which: u32) -> vec4u {
    let words = piece.words[which];
    if is_callers(which) {
        return straighten(which, size_of(which), address_of(which), piece.count, words);
    }
    return unpack_quad(size_of(which), words);
}

fn decode_plain(which: u32) {
    piece.values[which] = decode_floats(format_of(which), loaded_bits(which));
}

fn decode_bytes(which: u32) {
    piece.values[which] = bytes_decode(format_of(which), own_base(which), loaded_bits(which));
}

fn decode_master(which: u32) {
    let held = split_masters(loaded_bits(which), loaded_bits(ARRAY_REMAINDER));
    piece.values[which] = master_join(format_of(which), format_of(ARRAY_REMAINDER), held);
}

// ---- Storing

// See noise.h. `odd_factor` is the array's.
fn noise(odd_factor: u32) -> vec4u {
    let first = segment_word(piece.place.tensor, segment_begin)
        + piece.place.number * BLOCK_ELEMENTS + piece.thread * QUAD;
    let spread = (first + LANES + coefficient(coefficients_noise_key)) * 0x9e3779b1u;
    let key = vec4u(coefficient(coefficients_noise_key + 1));
    return (spread ^ (spread >> vec4u(15)) ^ key) * odd_factor;
}

fn encode_nearest(which: u32) {
    let bits = encode_floats(format_of(which), piece.values[which]);
    piece.words[which] = pack_quad(size_of(which), bits);
}

fn encode_bytes(which: u32, noise: vec4u) {
    let codes = bytes_encode(format_of(which), own_base(which), piece.values[which], noise);
    piece.words[which] = pack_quad(1, codes);
}

// For weights, it also fills in the remainder's words.
fn encode_master(which: u32, noise: vec4u) {
    let remainder = select(ABSENT, format_of(ARRAY_REMAINDER), which == ARRAY_WEIGHTS);
    let held = master_split(format_of(which), remainder, piece.values[which], noise);
    piece.words[which] = pack_quad(2, held.weights);
    if remainder != ABSENT {
        piece.words[ARRAY_REMAINDER] = pack_quad(format_size(remainder), held.remainders);
    }
}

// The other half of a 16-bit weight's word may be another thread's, or another tensor's.
fn store_one_weight(lane: u32, bits: u32) {
    let size = size_of(ARRAY_WEIGHTS);
    let address = address_of(ARRAY_WEIGHTS) + lane * size;
    let shift = address % 4 * 8;
    if lane < piece.count && size == 4 {
        atomicStore(&weight_words[address / 4], bits);
    } else if lane < piece.count {
        atomicAnd(&weight_words[address / 4], ~(0xffffu << shift));
        atomicOr(&weight_words[address / 4], bits << shift);
    }
}

fn store_weights() {
    let size = size_of(ARRAY_WEIGHTS);
    if piece.count == QUAD && address_of(ARRAY_WEIGHTS) % (QUAD * size) == 0 {
        store(ARRAY_WEIGHTS);
        return;
    }
    let bits = unpack_quad(size, piece.words[ARRAY_WEIGHTS]);
    store_one_weight(0, bits.x);
    store_one_weight(1, bits.y);
    store_one_weight(2, bits.z);
    store_one_weight(3, bits.w);
}

fn store(which: u32) {
    put(which, quad_of(which), piece.words[which]);
    if is_bytes(format_of(which)) && piece.thread % (4 * BYTES_RUN / QUAD) == 0 {
        put(which, bases_word(which), vec4u(piece.bases[which]));
    }
}
