// map.wgsl's arithmetic in 32-bit integers.

alias number = i32;

fn scalar() -> i32 {
    return i32(parameters.scalar.x);
}

fn are_ordered(a: i32, b: i32) -> bool {
    return true;
}

fn choose(a: i32, b: i32, takes_b: bool) -> i32 {
    return select(a, b, takes_b);
}

fn apply(a: int64, b: int64, c: int64) -> results {
    return results(int64_of(u32(operate(i32(a.x), i32(b.x), i32(c.x)).x)), int64());
}
