// How measure and update find a block and read it, a quad of four elements at a time. The kernel
// has `fetch(which, index)`, which gives the words of an aligned quad of one of the ARRAYs.
#include "parameters.wgsl"
#include "update/bytes.wgsl"

@group(0) @binding(0) var<storage, read> owners: array<u32>;
@group(0) @binding(1) var<storage, read> segments: array<u32>;

struct block_place {
    tensor: u32,
    number: u32, // In the segment.
    count: u32,  // Of its elements.
}

fn segment_word(tensor: u32, word: u32) -> u32 {
    return segments[first_byte(1) / 4 + tensor * segment_WORDS + word];
}

fn find_block(block: u32) -> block_place {
    let tensor = owners[first_byte(0) / 4 + block];
    let number = block - segment_word(tensor, segment_first_block);
    let count = segment_word(tensor, segment_count);
    let high_word = segment_word(tensor, segment_count + 1);
    let whole_blocks = count / BLOCK_ELEMENTS + high_word * (0xffffffffu / BLOCK_ELEMENTS + 1);
    return block_place(tensor, number,
                       select(count % BLOCK_ELEMENTS, BLOCK_ELEMENTS, number < whole_blocks));
}

// The byte of the binding where the block starts. The launch's arrays are from memory `first` on.
// Its window on each is less than 4 GiB, so only an address's low word counts, and may wrap.
fn block_address(place: block_place, first: u32, which: u32, format: u32) -> u32 {
    let stride = select(BLOCK_ELEMENTS * format_size(format), BYTES_IN_BLOCK, is_bytes(format));
    let start = segment_word(place.tensor, segment_arrays + 2 * which) + place.number * stride;
    return first_byte(first + which) + start - parameter(window_launch_origins + which);
}

// How many of the block's elements are in the quad that starts at `index`.
fn count_in_quad(place: block_place, index: u32) -> u32 {
    return min(place.count - min(index, place.count), QUAD);
}

// The caller's arrays may start and end anywhere. `words` is the aligned quad that holds `address`,
// and the result is the `count` elements from there on, and then zeros.
fn straighten(which: u32, size: u32, address: u32, count: u32, words: vec4u) -> vec4u {
    var bits = unpack_quad(size, words);
    let skipped = address / size % QUAD;
    if skipped != 0 {
        var next = vec4u();
        if skipped + count > QUAD {
            next = unpack_quad(size, fetch(which, address / (QUAD * size) + 1));
        }
        bits = select(select(vec4u(bits.w, next.xyz), vec4u(bits.zw, next.xy), skipped == 2),
                      vec4u(bits.yzw, next.x), skipped == 1);
    }
    return select(vec4u(), bits, LANES < vec4u(count));
}
