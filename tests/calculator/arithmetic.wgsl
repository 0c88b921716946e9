// Every operation of fp64.wgsl on each pair, in the order of arithmetic_tests.c.
#include "fp64.wgsl"

@group(0) @binding(0) var<storage, read_write> rows: array<array<fp64, COLUMNS>>;

@compute @workgroup_size(THREADS)
fn arithmetic(at: invocation) {
    let row = group_index(at) * THREADS + at.thread;
    let a = rows[row][0];
    let b = rows[row][1];
    let order = u32(fp64_less(a, b)) + 2 * u32(fp64_at_most(a, b)) + 4 * u32(fp64_equal(a, b));
    rows[row] = array(a, b, fp64_add(a, b), fp64_subtract(a, b), fp64_multiply(a, b),
                      fp64_divide(a, b), fp64_square_root(a), fp64_truncate(a), int64_of(order),
                      int64_of(fp64_to_float(a)), fp64_of_float(a.y), fp64_of_int64(a),
                      fp64_of_i32(bitcast<i32>(a.x)),
                      select(int64(), fp64_to_int64(a), fp64_exponent(a) < 64));
}
