// WebGPU has no BLAS, so its products are by kernels/ops/gemm/gemm.wgsl. A product of any size is
// cut into pieces that a kernel can reach, which changes no bit.
#include "base/arithmetic.h"
#include "base/text.h"
#include "single/ops/gemm/blas.h"
#include "single/ops/webgpu.h"

#include <string.h>

enum { BATCH, M, N, K, SIDES };
enum { A, B, C, MATRICES };

enum {
    TILE = 64,
    TILE_BYTES = sizeof(float) * TILE * TILE,
    // It keeps a launch short, and its loop far from where lavapipe would end it.
    MOST_DEPTH = 1 << 14,
};

typedef struct gemm_parameters {
    uint32_t lengths[SIDES];
    uint32_t strides[MATRICES][SIDES];
    float alpha, beta;
    uint32_t is_first, is_last; // Of the pieces along k.
} gemm_parameters;

typedef struct cut_product {
    int64_t lengths[SIDES];
    int64_t steps[SIDES]; // The lengths of a whole piece.
    int64_t strides[MATRICES][SIDES];
    instep_memory carried;
} cut_product;

static void set_strides(blas_matrix matrix, int rows, int columns, int64_t *strides)
{
    strides[BATCH] = matrix.spacing;
    strides[rows] = matrix.transposed ? 1 : matrix.stride;
    strides[columns] = matrix.transposed ? matrix.stride : 1;
}

static int64_t tiles_in(const int64_t *lengths)
{
    return lengths[BATCH] * divide_up(lengths[M], TILE) * divide_up(lengths[N], TILE);
}

static void choose_steps(const instep_device *device, cut_product *cut)
{
    int64_t *steps = cut->steps;
    memcpy(steps, cut->lengths, sizeof cut->steps);
    steps[K] = smaller(steps[K], MOST_DEPTH);
    for (int matrix = 0; matrix < MATRICES; matrix++) {
        const int64_t *strides = cut->strides[matrix];
        while (!is_in_reach(device, strided_span(SIDES, steps, strides) * (int64_t)sizeof(float))) {
            const int side = widest_dim(SIDES, steps, strides);
            steps[side] = divide_up(steps[side], 2);
        }
    }
    while (steps[K] < cut->lengths[K] && !is_in_reach(device, tiles_in(steps) * TILE_BYTES)) {
        const int side = steps[BATCH] > 1 ? BATCH : steps[M] > steps[N] ? M : N;
        steps[side] = divide_up(steps[side], 2);
    }
}

static instep_status launch_piece(instep_device *device, const blas_product *product,
                                  const cut_product *cut, const int64_t *firsts)
{
    gemm_parameters given = {
        .alpha = (float)product->alpha,
        .beta = (float)product->beta,
        .is_first = firsts[K] == 0,
        .is_last = firsts[K] + cut->steps[K] >= cut->lengths[K],
    };
    int64_t lengths[SIDES];
    for (int side = 0; side < SIDES; side++) {
        lengths[side] = smaller(cut->steps[side], cut->lengths[side] - firsts[side]);
        given.lengths[side] = (uint32_t)lengths[side];
    }
    const instep_dtype result_type = blas_result_type(product);
    instep_memory memories[WGSL_MEMORIES] = {
        product->a.memory, product->b.memory, [WGSL_OUTPUT] = product->c.memory, cut->carried};
    int64_t bytes = 0;
    for (int matrix = 0; matrix < MATRICES; matrix++) {
        const int64_t *strides = cut->strides[matrix];
        const int64_t size = instep_dtype_size(matrix == C ? result_type : product->type);
        int64_t skipped = 0;
        for (int side = 0; side < SIDES; side++) {
            skipped += firsts[side] * strides[side];
            given.strides[matrix][side] = (uint32_t)strides[side];
        }
        instep_memory *memory = &memories[matrix == C ? WGSL_OUTPUT : matrix];
        *memory =
            memory_part(*memory, skipped * size, strided_span(SIDES, lengths, strides) * size);
        bytes += memory->bytes;
    }
    kernel_request request = {
        .file = "ops/gemm/gemm.wgsl", .entry = "gemm", .threads = WGSL_THREADS};
    FORMAT_TEXT(request.defines, "TYPE=%d RESULT=%d", product->type, result_type);
    return launch_request(device, &request, tiles_in(lengths),
                          KERNEL_ARGUMENTS_MOVING(memories, given, bytes));
}

// K is the fastest. False after the last.
static bool next_piece(const cut_product *cut, int64_t *firsts)
{
    for (int side = K; side >= 0; side--) {
        firsts[side] += cut->steps[side];
        if (firsts[side] < cut->lengths[side]) {
            return true;
        }
        firsts[side] = 0;
    }
    return false;
}

static instep_status multiply_in(workspace *room, const blas_product *product)
{
    cut_product cut = {.lengths = {product->count, product->m, product->n, product->k}};
    set_strides(product->a, M, K, cut.strides[A]);
    set_strides(product->b, K, N, cut.strides[B]);
    set_strides(product->c, M, N, cut.strides[C]);
    choose_steps(room->stream, &cut);
    if (cut.steps[K] < cut.lengths[K]) {
        TRY(workspace_memory(room, tiles_in(cut.steps) * TILE_BYTES, &cut.carried));
    }
    int64_t firsts[SIDES] = {0};
    do {
        TRY(launch_piece(room->stream, product, &cut, firsts));
    } while (next_piece(&cut, firsts));
    return INSTEP_OK;
}

instep_status wgsl_multiply(instep_device *device, const blas_product *product)
{
    workspace room = {.stream = device};
    return workspace_finish(&room, multiply_in(&room, product));
}
