// The twin of index_fault.h. The record is memory 5.
#include "int64.wgsl"

@group(0) @binding(5) var<storage, read_write> fault_words: array<atomic<u32>>;

fn is_in_range(index: int64, limit: u32) -> bool {
    return index.y == 0 && index.x < limit;
}

fn set_fault_field(field: u32, value: int64) {
    atomicStore(&fault_words[first_byte(5) / 4 + 2 * field], value.x);
    atomicStore(&fault_words[first_byte(5) / 4 + 2 * field + 1], value.y);
}

fn note_fault(source: u32, position: u32, index: int64, limit: u32) {
    let count = first_byte(5) / 4;
    let earlier = atomicAdd(&fault_words[count], 1u);
    let earlier_high = atomicAdd(&fault_words[count + 1], u32(earlier == 0xffffffff));
    if earlier == 0 && earlier_high == 0 {
        set_fault_field(1, int64_of(source));
        set_fault_field(2, int64_of(position));
        set_fault_field(3, index);
        set_fault_field(4, int64_of(limit));
    }
}
