// map.wgsl's copies of integers or of bits, and its fills with them. They may have 64.

fn apply(a: int64, b: int64, c: int64) -> results {
    return results(select(widen_integer(A, a), parameters.scalar, A == 0), int64());
}
