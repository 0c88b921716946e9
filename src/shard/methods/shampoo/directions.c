#include "shard/methods/shampoo/directions.h"

#include "base/log.h"

// ---- What the two share

static matrix_view in_its_shape(const preconditioned *matrix, instep_memory memory)
{
    return (matrix_view){memory, matrix->shape[LEFT], matrix->shape[RIGHT], false};
}

// `kind` is FACTORS or TRANSFORMS.
static matrix_view square_of(const preconditioned *matrix, int kind, int side)
{
    return (matrix_view){matrix->arrays[kind + side], matrix->shape[side], matrix->shape[side],
                         false};
}

static bool has_both_sides(const preconditioned *matrix)
{
    return matrix->has_side[LEFT] && matrix->has_side[RIGHT];
}

static instep_status add_to_factors(const workbench *bench, const step_numbers *numbers,
                                    const preconditioned *matrix)
{
    const matrix_view gradient = in_its_shape(matrix, matrix->direction);
    EACH_SIDE(matrix) {
        const matrix_view lines = side == LEFT ? gradient : transposed(gradient);
        TRY(bench_multiply(bench, numbers->factor_gain, lines, transposed(lines),
                           numbers->factor_keep, square_of(matrix, FACTORS, side)));
    }
    return INSTEP_OK;
}

// target = T source on the left side, and source T' on the right.
static instep_status transform_side(const workbench *bench, int side, matrix_view by,
                                    matrix_view source, matrix_view target)
{
    return side == LEFT ? bench_multiply(bench, 1, by, source, 0, target)
                        : bench_multiply(bench, 1, source, transposed(by), 0, target);
}

typedef enum way { THERE, BACK } way;

// By each side's transform, or on the way back by its transpose. It uses bench->second.
static instep_status transform(const workbench *bench, const preconditioned *matrix, way going,
                               matrix_view source, matrix_view target)
{
    EACH_SIDE(matrix) {
        const matrix_view by = square_of(matrix, TRANSFORMS, side);
        const bool is_half_way = side == LEFT && has_both_sides(matrix);
        const matrix_view result = is_half_way ? placed_in(bench->second, source) : target;
        TRY(transform_side(bench, side, going == BACK ? transposed(by) : by, source, result));
        source = result;
    }
    return INSTEP_OK;
}

static instep_status take_adams_step(const workbench *bench, const step_numbers *numbers,
                                     const preconditioned *matrix, matrix_view gradient)
{
    const line_job job = {
        .keep1 = (float)numbers->keep1,
        .gain1 = (float)numbers->gain1,
        .keep2 = (float)numbers->keep2,
        .gain2 = (float)numbers->gain2,
        .scale = (float)numbers->scale,
        .guard = (float)numbers->guard,
    };
    return bench_adam(bench, job, gradient, in_its_shape(matrix, matrix->arrays[EXP_AVG]),
                      in_its_shape(matrix, matrix->arrays[EXP_AVG_SQ]));
}

// Leaves the factor's eigenvectors in `vectors`.
static instep_status diagonalize(const workbench *bench, matrix_view factor, matrix_view vectors,
                                 bool *is_sound)
{
    TRY(device_copy(bench->device, factor.memory, vectors.memory));
    return bench_diagonalize(bench, vectors, is_sound);
}

// An infinity would stay in the factor for good, and fail every later decomposition too.
static instep_status start_factor_anew(const workbench *bench, const preconditioned *matrix,
                                       int side)
{
    log_line(LOG_WARN,
             "the %s factor of \"%s\" is not finite, or could not be decomposed; it starts anew, "
             "and that side's preconditioner stays as it was",
             side == LEFT ? "left" : "right", matrix->name);
    return device_fill(bench->device, 0, matrix->arrays[FACTORS + side]);
}

// ---- Shampoo. A transform is an inverse root of its factor: the fourth, or the second if the
// other side has none.

static instep_status renew_root(const workbench *bench, const matrix_step *step,
                                const preconditioned *matrix, int side)
{
    const matrix_view factor = square_of(matrix, FACTORS, side);
    const matrix_view vectors = placed_in(bench->second, factor);
    bool is_sound = false;
    TRY(diagonalize(bench, factor, vectors, &is_sound));
    if (!is_sound) {
        return start_factor_anew(bench, matrix, side);
    }
    const line_job root = {.correction = step->numbers.factor_correction,
                           .eps = step->eps,
                           .is_fourth_root = has_both_sides(matrix)};
    TRY(bench_scale_to_root(bench, root, vectors));
    return bench_multiply(bench, 1, transposed(vectors), vectors, 0,
                          square_of(matrix, TRANSFORMS, side));
}

instep_status shampoo_direction(const workbench *bench, const matrix_step *step,
                                const preconditioned *matrix)
{
    const double count = step->numbers.count;
    const double start = step->start > 0 ? step->start : step->frequency;
    TRY(add_to_factors(bench, &step->numbers, matrix));
    if (count == start || (count > start && fmod(count, step->frequency) == 0)) {
        EACH_SIDE(matrix) {
            TRY(renew_root(bench, step, matrix, side));
        }
    }
    const matrix_view adams = in_its_shape(matrix, matrix->direction);
    TRY(take_adams_step(bench, &step->numbers, matrix, adams));
    if (count < start) {
        return INSTEP_OK;
    }
    // A root that was never found is zero, and the graft then leaves Adam's step.
    const matrix_view own = placed_in(bench->first, adams);
    TRY(transform(bench, matrix, THERE, in_its_shape(matrix, matrix->arrays[EXP_AVG]), own));
    return bench_graft(bench, own, adams);
}

// ---- SOAP. A transform has its factor's eigenvectors as rows, and the moments are in those bases.

static instep_status find_first_basis(const workbench *bench, const preconditioned *matrix,
                                      int side)
{
    const matrix_view basis = square_of(matrix, TRANSFORMS, side);
    bool is_sound = false;
    TRY(diagonalize(bench, square_of(matrix, FACTORS, side), basis, &is_sound));
    TRY(is_sound ? INSTEP_OK : start_factor_anew(bench, matrix, side));
    return is_sound ? INSTEP_OK : bench_set_identity(bench, basis);
}

// The first moment is rotated into the new basis. The second cannot be, and only follows its
// vectors to their new places.
static instep_status adopt_basis(const workbench *bench, const preconditioned *matrix, int side,
                                 matrix_view renewed)
{
    const matrix_view basis = square_of(matrix, TRANSFORMS, side);
    const matrix_view mean = in_its_shape(matrix, matrix->arrays[EXP_AVG]);
    const matrix_view mean_square = in_its_shape(matrix, matrix->arrays[EXP_AVG_SQ]);
    const matrix_view spare = placed_in(bench->first, mean);
    TRY(transform_side(bench, side, transposed(basis), mean, spare));
    TRY(transform_side(bench, side, renewed, spare, mean));
    TRY(bench_permute(bench, side, mean_square, spare));
    TRY(device_copy(bench->device, spare.memory, mean_square.memory));
    return device_copy(bench->device, renewed.memory, basis.memory);
}

// One turn of the power iteration, with the vectors in the order of their estimated eigenvalues.
static instep_status renew_basis(const workbench *bench, const preconditioned *matrix, int side)
{
    const matrix_view basis = square_of(matrix, TRANSFORMS, side);
    const matrix_view product = placed_in(bench->first, basis);
    const matrix_view renewed = placed_in(bench->second, basis);
    TRY(bench_multiply(bench, 1, basis, square_of(matrix, FACTORS, side), 0, product));
    TRY(bench_sort_rows(bench, basis, product));
    TRY(bench_permute(bench, 0, product, renewed));
    bool is_sound = false;
    TRY(bench_orthogonalize(bench, renewed, &is_sound));
    return is_sound ? adopt_basis(bench, matrix, side, renewed)
                    : start_factor_anew(bench, matrix, side);
}

instep_status soap_direction(const workbench *bench, const matrix_step *step,
                             const preconditioned *matrix)
{
    const double count = step->numbers.count;
    TRY(add_to_factors(bench, &step->numbers, matrix));
    if (count > 0) {
        const matrix_view direction = in_its_shape(matrix, matrix->direction);
        const matrix_view rotated = placed_in(bench->first, direction);
        TRY(transform(bench, matrix, THERE, direction, rotated));
        TRY(take_adams_step(bench, &step->numbers, matrix, rotated));
        TRY(transform(bench, matrix, BACK, rotated, direction));
    }
    if (fmod(count, step->frequency) == 0) {
        EACH_SIDE(matrix) {
            TRY((count > 0 ? renew_basis : find_first_basis)(bench, matrix, side));
        }
    }
    return INSTEP_OK;
}
