// Integers of 64 bits, which core WGSL lacks. They wrap around, and compare as unsigned.

// The low word is x, so that it lies in memory as C's does.
alias int64 = vec2u;

fn int64_of(value: u32) -> int64 {
    return int64(value, 0);
}

fn int64_of_signed(value: i32) -> int64 {
    return bitcast<vec2u>(vec2i(value, value >> 31));
}

fn int64_is_zero(a: int64) -> bool {
    return (a.x | a.y) == 0;
}

fn int64_less(a: int64, b: int64) -> bool {
    return select(a.y < b.y, a.x < b.x, a.y == b.y);
}

fn int64_add(a: int64, b: int64) -> int64 {
    let low = a.x + b.x;
    return int64(low, a.y + b.y + u32(low < a.x));
}

fn int64_subtract(a: int64, b: int64) -> int64 {
    return int64(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

// The whole product of two words.
fn int64_product(a: u32, b: u32) -> int64 {
    let low = (a & 0xffff) * (b & 0xffff);
    let first = (a >> 16) * (b & 0xffff) + (low >> 16);
    let second = (a & 0xffff) * (b >> 16) + (first & 0xffff);
    return int64(a * b, (a >> 16) * (b >> 16) + (first >> 16) + (second >> 16));
}

fn int64_multiply(a: int64, b: int64) -> int64 {
    return int64_product(a.x, b.x) + int64(0, a.x * b.y + a.y * b.x);
}

// The shifts are by 0 to 63 places. What crosses between the words moves in two steps, as a word
// cannot be shifted by 32.
fn int64_shift_left(a: int64, places: u32) -> int64 {
    let near = places & 31;
    let moved = int64(a.x << near, (a.y << near) | ((a.x >> 1) >> (31 - near)));
    return select(moved, int64(0, moved.x), places >= 32);
}

fn int64_shift_right(a: int64, places: u32) -> int64 {
    let near = places & 31;
    let moved = int64((a.x >> near) | ((a.y << 1) << (31 - near)), a.y >> near);
    return select(moved, int64(moved.y, 0), places >= 32);
}

fn int64_leading_zeros(a: int64) -> u32 {
    return countLeadingZeros(select(a.y, a.x, a.y == 0)) + select(0u, 32u, a.y == 0);
}
