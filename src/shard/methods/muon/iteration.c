// A turn multiplies X by Z = a + b R + c R R, and so takes R = X X' to Z R Z. A run of turns can
// thus work on R alone, which is small and symmetric, and multiply X once by the product of its Zs.
//
// But rounding gives R slightly negative eigenvalues, and each turn multiplies those by a squared.
// So runs are short, and each takes R afresh from X. A tall X has all this on its other side.
#include "shard/methods/muon/iteration.h"

// Below this side, launches cost more than products, and single turns are the most accurate.
enum { SMALL_SIDE = 64, SQUARES = 4 };

typedef struct work {
    const multiplier *tools;
    iteration settings;
    matrix_batch x;
    matrix_batch next_x;
    matrix_batch gram;   // R, times DIRECTION_SCALE.
    matrix_batch factor; // Z.
    matrix_batch total;  // The product of the run's Zs so far.
    matrix_batch spare;
} work;

int64_t iteration_space(int64_t rows, int64_t columns)
{
    const int64_t side = smaller(rows, columns);
    return spacing_for(rows * columns) + SQUARES * spacing_for(side * side);
}

// It is even where it can be, so that X ends where it began. The turns are shared out evenly, and
// only the last run may have three: its error could otherwise take X to where the turns diverge.
static int run_count(matrix_batch x, int turns)
{
    if (turns < 2) {
        return turns;
    }
    const int64_t side = smaller(x.rows, x.columns);
    const bool gains_by_runs = side >= SMALL_SIDE && 2 * larger(x.rows, x.columns) > 3 * side;
    return 2 * (gains_by_runs ? (int)divide_up(turns - 1, 4) : turns / 2);
}

static void swap(matrix_batch *a, matrix_batch *b)
{
    const matrix_batch first = *a;
    *a = *b;
    *b = first;
}

// Polynomials in R are symmetric, and so are their products.
static instep_status multiply(const work *at, matrix_batch result, matrix_batch left,
                              matrix_batch right, bool may_fold)
{
    const symmetric_product product = {result, left, right, STORED_FOLDED, may_fold, .alpha = 1};
    return multiply_symmetric(at->tools, &product);
}

// Only the last total multiplies X, for which it must be stored in full.
static instep_status take_turn(work *at, bool is_first, bool is_last)
{
    const symmetric_product polynomial = {
        .result = is_first ? at->total : at->factor,
        .left = at->gram,
        .right = at->gram,
        .operands = STORED_FOLDED,
        .may_fold = !(is_first && is_last),
        .alpha = at->settings.c / (DIRECTION_SCALE * DIRECTION_SCALE),
        .beta = at->settings.b / DIRECTION_SCALE,
        .diagonal = at->settings.a,
    };
    TRY(multiply_symmetric(at->tools, &polynomial));
    if (!is_last) {
        TRY(multiply(at, at->spare, polynomial.result, at->gram, true));
        TRY(multiply(at, at->gram, at->spare, polynomial.result, true));
    }
    if (!is_first) {
        TRY(multiply(at, at->spare, at->factor, at->total, !is_last));
        swap(&at->total, &at->spare);
    }
    return INSTEP_OK;
}

static instep_status take_run(work *at, int turns)
{
    const bool is_tall = at->x.rows > at->x.columns;
    const symmetric_product gram = {
        .result = at->gram,
        .left = at->x,
        .right = at->x,
        .operands = is_tall ? STORED_TRANSPOSED : STORED_PLAIN,
        .may_fold = true,
        .alpha = 1.0F / DIRECTION_SCALE,
    };
    TRY(multiply_symmetric(at->tools, &gram));
    for (int turn = 0; turn < turns; turn++) {
        TRY(take_turn(at, turn == 0, turn + 1 == turns));
    }
    TRY(is_tall ? multiply_general(at->tools, at->next_x, at->x, at->total, true)
                : multiply_general(at->tools, at->next_x, at->total, at->x, false));
    swap(&at->x, &at->next_x);
    return INSTEP_OK;
}

// Takes a matrix of this shape for each X from the front of `space`.
static matrix_batch take_space(const work *at, instep_memory *space, int64_t rows, int64_t columns)
{
    const int64_t spacing = spacing_for(rows * columns);
    const int64_t bytes = at->x.count * spacing * instep_dtype_size(at->tools->type);
    const matrix_batch taken = {memory_part(*space, 0, bytes), at->x.count, rows, columns, spacing};
    *space = memory_part(*space, bytes, space->bytes - bytes);
    return taken;
}

instep_status iteration_run(const multiplier *tools, iteration settings, matrix_batch matrices,
                            instep_memory workspace)
{
    work at = {.tools = tools, .settings = settings, .x = matrices};
    at.next_x = take_space(&at, &workspace, matrices.rows, matrices.columns);
    const int64_t side = smaller(matrices.rows, matrices.columns);
    matrix_batch *const squares[SQUARES] = {&at.gram, &at.factor, &at.total, &at.spare};
    for (int i = 0; i < SQUARES; i++) {
        *squares[i] = take_space(&at, &workspace, side, side);
    }
    const int runs = run_count(matrices, settings.turns);
    for (int run = 0; run < runs; run++) {
        TRY(take_run(&at, (settings.turns + run) / runs));
    }
    return runs % 2 ? device_copy(tools->device, at.x.memory, matrices.memory) : INSTEP_OK;
}
