// c = alpha a b + beta c, for factors of TYPE and a result of RESULT. A group makes one tile of c,
// and a thread four by four of that. Each element is one sum in fp32, in the order of k. If that is
// cut into several launches, SECOND_OUTPUT carries the sums from one to the next.
#include "ops/elements.wgsl"

const SIDE = 16u; // In threads, and in places along k for each step.
const TILE = 4 * SIDE;
const_assert THREADS == SIDE * SIDE;

// Each vector goes along the batch, m, n and k. See src/single/ops/gemm/blas_webgpu.c.
struct gemm_parameters {
    lengths: vec4u,
    a_strides: vec4u,
    b_strides: vec4u,
    c_strides: vec4u,
    alpha: f32,
    beta: f32,
    is_first: u32,
    is_last: u32,
}

@group(1) @binding(0) var<uniform> parameters: gemm_parameters;

// One step of each factor, by k. The spare place keeps a column out of a single bank.
var<workgroup> a_step: array<array<vec4f, SIDE + 1>, SIDE>;
var<workgroup> b_step: array<array<vec4f, SIDE + 1>, SIDE>;

// A thread's part in fetching a factor: four rows of a, or columns of b, at one k of each step.
struct fetcher {
    quad: u32,
    k: u32,
    starts: vec4u,
    k_stride: u32,
}

// Neighbouring threads go along whichever side is dense. Beyond the edge they repeat the last line.
fn plan_fetches(thread: u32, matrix: u32, first: u32, side: u32, strides: vec4u) -> fetcher {
    let place = vec2u(thread % SIDE, thread / SIDE);
    let chosen = select(place, place.yx, strides.w == 1);
    let lines = min(first + 4 * chosen.x + LANES, vec4u(parameters.lengths[side] - 1));
    return fetcher(chosen.x, chosen.y, matrix * strides.x + lines * strides[side], strides.w);
}

fn fetch(memory: u32, plan: fetcher, done: u32) -> vec4f {
    let k = done + plan.k;
    if k >= parameters.lengths.w {
        return vec4f();
    }
    let at = plan.starts + k * plan.k_stride;
    let bits = vec4u(load_bits(memory, TYPE, at.x).x, load_bits(memory, TYPE, at.y).x,
                     load_bits(memory, TYPE, at.z).x, load_bits(memory, TYPE, at.w).x);
    return decode_floats(TYPE, bits);
}

// A column of `sums` is a row of c.
fn add_products(sums: mat4x4f, k: u32, place: vec2u) -> mat4x4f {
    let a = a_step[k][place.y];
    let b = b_step[k][place.x];
    return mat4x4f(fma(a.xxxx, b, sums[0]), fma(a.yyyy, b, sums[1]), fma(a.zzzz, b, sums[2]),
                   fma(a.wwww, b, sums[3]));
}

// Compilers do not unroll WGSL's loops.
fn add_four(sums: mat4x4f, k: u32, place: vec2u) -> mat4x4f {
    let two = add_products(add_products(sums, k, place), k + 1, place);
    return add_products(add_products(two, k + 2, place), k + 3, place);
}

// Where a thread's sums are carried.
fn carried_at(at: invocation, row: u32) -> u32 {
    return first_byte(SECOND_OUTPUT) / 16 + (4 * group_index(at) + row) * THREADS + at.thread;
}

fn carried(at: invocation, row: u32) -> vec4f {
    return floats_of(quads_4[carried_at(at, row)]);
}

// `corner` is the batch, the row and the first column.
fn deliver(at: invocation, corner: vec3u, row: u32, sums: vec4f) {
    if parameters.is_last == 0 {
        quads_4[carried_at(at, row)] = bits_of(sums);
        return;
    }
    let first = corner + vec3u(0, row, 0);
    if first.y >= parameters.lengths.y {
        return;
    }
    for (var i = 0u; i < 4 && first.z + i < parameters.lengths.z; i++) {
        let index = dot(first, parameters.c_strides.xyz) + i;
        var value = parameters.alpha * sums[i];
        if parameters.beta != 0 {
            value += parameters.beta * load_float(OUTPUT, RESULT, index);
        }
        store_float(OUTPUT, RESULT, index, value);
    }
}

@compute @workgroup_size(THREADS)
fn gemm(at: invocation) {
    let tiles = (parameters.lengths.yz + TILE - 1) / TILE;
    let group = group_index(at);
    let matrix = group / tiles.y / tiles.x;
    let first = TILE * vec2u(group / tiles.y % tiles.x, group % tiles.y);
    let a = plan_fetches(at.thread, matrix, first.x, 1, parameters.a_strides);
    let b = plan_fetches(at.thread, matrix, first.y, 2, parameters.b_strides);
    let place = vec2u(at.thread % SIDE, at.thread / SIDE);
    let corner = vec3u(matrix, first + 4 * place.yx);
    let is_inside = all(corner.yz < parameters.lengths.yz);

    var sums = mat4x4f();
    if parameters.is_first == 0 {
        sums = mat4x4f(carried(at, 0), carried(at, 1), carried(at, 2), carried(at, 3));
    }
    var next_a = fetch(0, a, 0);
    var next_b = fetch(1, b, 0);
    for (var done = 0u; done < parameters.lengths.w; done += SIDE) {
        a_step[a.k][a.quad] = next_a;
        b_step[b.k][b.quad] = next_b;
        workgroupBarrier();
        next_a = fetch(0, a, done + SIDE);
        next_b = fetch(1, b, done + SIDE);
        if is_inside {
            sums = add_four(add_four(sums, 0, place), 4, place);
            sums = add_four(add_four(sums, 8, place), 12, place);
        }
        workgroupBarrier();
    }
    deliver(at, corner, 0, sums[0]);
    deliver(at, corner, 1, sums[1]);
    deliver(at, corner, 2, sums[2]);
    deliver(at, corner, 3, sums[3]);
}
