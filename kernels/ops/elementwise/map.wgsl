// The twin of map.cl: `map` takes an element a thread, and `map_quads` four neighbours. What is
// inserted has `fn apply(a: int64, b: int64, c: int64) -> results`, from the inputs' bits to the
// outputs': see src/single/ops/elementwise/webgpu.c.
#include "ops/elements.wgsl"
#include INSERT

const WALK_DIMS = 8;

// As in walk.h, so an element of an array is two of C's. What a binding reaches has fewer than 2^31
// elements, so their low words will do.
struct map_parameters {
    count: int64,
    dims: int64,
    shape: array<vec4u, WALK_DIMS / 2>,
    strides: array<vec4u, 5 * WALK_DIMS / 2>,
    scalar: int64,
}

@group(1) @binding(0) var<uniform> parameters: map_parameters;

struct results {
    first: int64,
    second: int64,
}

// In elements.
struct offsets {
    inputs: vec3u,
    outputs: vec2u,
}

fn stride(slot: u32, dim: u32) -> u32 {
    return parameters.strides[(slot * WALK_DIMS + dim) / 2][dim % 2 * 2];
}

// Peels one dimension off `rest`. A loop would do, but compilers do not unroll WGSL's.
fn advance(dim: u32, rest: ptr<function, u32>, found: ptr<function, offsets>) {
    if dim < DIMS {
        let side = parameters.shape[dim / 2][dim % 2 * 2];
        let outer = select(*rest / side, 0u, dim == DIMS - 1);
        let place = *rest - outer * side;
        (*found).inputs += place * vec3u(stride(0, dim), stride(1, dim), stride(2, dim));
        (*found).outputs += place * vec2u(stride(3, dim), stride(4, dim));
        *rest = outer;
    }
}

fn locate(element: u32) -> offsets {
    var rest = element;
    var found = offsets();
    advance(0, &rest, &found);
    advance(1, &rest, &found);
    advance(2, &rest, &found);
    advance(3, &rest, &found);
    advance(4, &rest, &found);
    advance(5, &rest, &found);
    advance(6, &rest, &found);
    advance(7, &rest, &found);
    return found;
}

fn fetch(slot: u32, dtype: u32, at: offsets) -> int64 {
    if dtype == 0 {
        return int64();
    }
    return load_bits(slot, dtype, at.inputs[slot]);
}

fn fetch_quad(slot: u32, dtype: u32, at: offsets) -> vec4u {
    if dtype == 0 || ((u32(REPEATS) >> slot) & 1) != 0 {
        return vec4u(fetch(slot, dtype, at).x);
    }
    return load_quad(slot, dtype, at.inputs[slot]);
}

@compute @workgroup_size(THREADS)
fn map(invoked: invocation) {
    let element = group_index(invoked) * THREADS + invoked.thread;
    if element >= parameters.count.x {
        return;
    }
    let at = locate(element);
    let made = apply(fetch(0, A, at), fetch(1, B, at), fetch(2, C, at));
    store_bits(OUTPUT, R, at.outputs.x, made.first);
    if S != 0 {
        store_bits(SECOND_OUTPUT, S, at.outputs.y, made.second);
    }
}

@compute @workgroup_size(THREADS)
fn map_quads(invoked: invocation) {
    let element = 4 * (group_index(invoked) * THREADS + invoked.thread);
    if element >= parameters.count.x {
        return;
    }
    let at = locate(element);
    let a = fetch_quad(0, A, at);
    let b = fetch_quad(1, B, at);
    let c = fetch_quad(2, C, at);
    let x = apply(int64_of(a.x), int64_of(b.x), int64_of(c.x));
    let y = apply(int64_of(a.y), int64_of(b.y), int64_of(c.y));
    let z = apply(int64_of(a.z), int64_of(b.z), int64_of(c.z));
    let w = apply(int64_of(a.w), int64_of(b.w), int64_of(c.w));
    store_quad(OUTPUT, R, at.outputs.x, vec4u(x.first.x, y.first.x, z.first.x, w.first.x));
    if S != 0 {
        let second = vec4u(x.second.x, y.second.x, z.second.x, w.second.x);
        store_quad(SECOND_OUTPUT, S, at.outputs.y, second);
    }
}
