#include "shard/methods/shampoo/algebra.h"

#include "base/arithmetic.h"
#include "single/ops/gemm/blas.h"
#include "single/ops/solvers/solvers.h"
#include "single/runtime/host_kernel.h"

// Of a line, where it need not be a row.
enum { LINE_WIDTH = 4096 };

// What workbench.totals holds.
typedef struct totals {
    double adam_squares;
    double squares;
    int32_t solver_info;
} totals;

#define TOTAL(bench, field)                                                                        \
    memory_part((bench)->totals, offsetof(totals, field), sizeof((totals){0}.field))

// ---- The kernel

FUNCTION void line_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const line_job job = *(const line_job *)launch->parameters;
    const line_arrays at = {launch->memory[0], launch->memory[1], launch->memory[2],
                            launch->memory[3]};
    for (int64_t line = first; line < end; line++) {
        const double sum = work_on_line(&job, at, line, 0, 1);
        if (gives_numbers(&job)) {
            ((double *)launch->memory[4])[line] = sum;
        }
    }
}

HOST_KERNEL_ONCE(lines_on_host, line_groups);

static const kernel_request request = {
    .file = "shampoo/lines.cl",
    .entry = "shampoo_lines",
    .threads = SHAMPOO_THREADS,
    .host = lines_on_host,
};

void shampoo_visit_kernels(kernel_visitor *visit)
{
    visit(request);
}

// As line_arrays, and where the lines' numbers go.
typedef struct line_memories {
    instep_memory a, b, c, given, results;
} line_memories;

static instep_status launch(const workbench *bench, line_operation operation, line_job job,
                            line_memories at)
{
    job.operation = operation;
    const instep_memory memories[] = {at.a, at.b, at.c, at.given, at.results};
    return kernel_launch(bench->device, bench->lines, divide_up(job.count, job.width),
                         KERNEL_ARGUMENTS(memories, job));
}

static line_job in_lines(line_job job, matrix_view matrix)
{
    job.count = matrix.rows * matrix.columns;
    job.width = LINE_WIDTH;
    return job;
}

static line_job in_rows(line_job job, matrix_view matrix)
{
    job.count = matrix.rows * matrix.columns;
    job.width = matrix.columns;
    return job;
}

// ---- Room

static square_batch batch_of_one(instep_memory memory, int64_t side)
{
    return (square_batch){memory, INSTEP_FP32, .count = 1, .side = side};
}

instep_status bench_size_admit(instep_device *device, int64_t elements, int64_t side,
                               bench_size *size)
{
    const square_batch batch = batch_of_one((instep_memory){0}, side);
    int64_t room = 0;
    TRY(solvers_room(device, &batch, &room));
    *size = (bench_size){larger(size->elements, elements), larger(size->side, side),
                         larger(size->solver_room, room)};
    return INSTEP_OK;
}

// Cuts `all` into the bench's parts, and returns the bytes that those take.
static int64_t lay_out(bench_size size, instep_memory all, workbench *made)
{
    const int64_t square = size.side * size.side;
    const int64_t largest = larger(size.elements, square);
    const struct {
        instep_memory *memory;
        int64_t count;
        int64_t each;
    } parts[] = {
        {&made->first, largest, sizeof(float)},
        {&made->second, square, sizeof(float)},
        {&made->values, size.side, sizeof(float)},
        {&made->sums, larger(divide_up(largest, LINE_WIDTH), size.side), sizeof(double)},
        {&made->places, size.side, sizeof(double)},
        {&made->totals, size.side > 0, sizeof(totals)},
        {&made->solver_room, size.solver_room, 1},
    };
    int64_t used = 0;
    for (int i = 0; i < COUNT_OF(parts); i++) {
        *parts[i].memory = memory_part(all, used, parts[i].count * parts[i].each);
        used += round_up(parts[i].memory->bytes, larger(BLAS_ALIGNMENT, SOLVERS_ALIGNMENT));
    }
    return used;
}

int64_t bench_bytes(bench_size size)
{
    return lay_out(size, (instep_memory){0}, &(workbench){0});
}

instep_status bench_make(holdings *held, bench_size size, workbench *made)
{
    instep_memory all = {0};
    TRY(holdings_allocate(held, FOR_SCRATCH, bench_bytes(size), &all));
    *made = (workbench){.device = held->device};
    lay_out(size, all, made);
    return kernel_get(held->device, &request, &made->lines);
}

// ---- Products

static blas_matrix for_blas(matrix_view matrix)
{
    return (blas_matrix){matrix.memory, (int)matrix.columns, matrix.is_transposed, 0};
}

instep_status bench_multiply(const workbench *bench, double alpha, matrix_view a, matrix_view b,
                             double beta, matrix_view c)
{
    const blas_product product = {
        .type = INSTEP_FP32,
        .count = 1,
        .m = (int)c.rows,
        .n = (int)c.columns,
        .k = (int)(a.is_transposed ? a.rows : a.columns),
        .alpha = alpha,
        .beta = beta,
        .a = for_blas(a),
        .b = for_blas(b),
        .c = for_blas(c),
        .freedom = BLAS_FIXED,
        .allows_tf32 = bench->allows_tf32,
    };
    return blas_multiply(bench->device, &product);
}

// ---- Adam's step, and its length

// Of the numbers that the matrix's lines have just given.
static instep_status add_up(const workbench *bench, matrix_view matrix, instep_memory total)
{
    const int64_t lines = divide_up(matrix.rows * matrix.columns, LINE_WIDTH);
    return launch(bench, LINE_TOTAL, (line_job){.count = lines, .width = lines},
                  (line_memories){.given = bench->sums, .results = total});
}

static instep_status add_up_squares(const workbench *bench, matrix_view matrix)
{
    TRY(launch(bench, LINE_DOT, in_lines((line_job){0}, matrix),
               (line_memories){matrix.memory, matrix.memory, .results = bench->sums}));
    return add_up(bench, matrix, TOTAL(bench, squares));
}

instep_status bench_adam(const workbench *bench, line_job numbers, matrix_view gradient,
                         matrix_view mean, matrix_view mean_square)
{
    TRY(launch(
        bench, LINE_ADAM, in_lines(numbers, gradient),
        (line_memories){gradient.memory, mean.memory, mean_square.memory, .results = bench->sums}));
    return add_up(bench, gradient, TOTAL(bench, adam_squares));
}

instep_status bench_graft(const workbench *bench, matrix_view direction, matrix_view step)
{
    TRY(add_up_squares(bench, direction));
    return launch(bench, LINE_GRAFT, in_lines((line_job){0}, step),
                  (line_memories){step.memory, direction.memory, .given = bench->totals});
}

// ---- Sorting

instep_status bench_sort_rows(const workbench *bench, matrix_view a, matrix_view b)
{
    const line_job rows = in_rows((line_job){0}, a);
    TRY(launch(bench, LINE_DOT, rows, (line_memories){a.memory, b.memory, .results = bench->sums}));
    return launch(bench, LINE_PLACE, rows,
                  (line_memories){.given = bench->sums, .results = bench->places});
}

instep_status bench_permute(const workbench *bench, int axis, matrix_view source,
                            matrix_view target)
{
    const line_job along = {.length = axis == 0 ? source.rows : source.columns,
                            .stride = axis == 0 ? source.columns : 1};
    return launch(bench, LINE_PERMUTE, in_lines(along, source),
                  (line_memories){target.memory, source.memory, .given = bench->places});
}

// ---- Decompositions

instep_status bench_set_identity(const workbench *bench, matrix_view square)
{
    return launch(bench, LINE_IDENTITY, in_rows((line_job){0}, square),
                  (line_memories){.a = square.memory});
}

// A solver may overflow within, and still report success.
static instep_status judge(const workbench *bench, matrix_view result, bool *is_sound)
{
    totals found;
    TRY(add_up_squares(bench, result));
    TRY(device_read(bench->device, bench->totals, &found));
    *is_sound = found.solver_info == 0 && isfinite(found.squares);
    return INSTEP_OK;
}

instep_status bench_diagonalize(const workbench *bench, matrix_view square, bool *is_sound)
{
    const square_batch batch = batch_of_one(square.memory, square.rows);
    TRY(solvers_diagonalize(bench->device, &batch, bench->values, TOTAL(bench, solver_info),
                            bench->solver_room));
    return judge(bench, square, is_sound);
}

instep_status bench_orthogonalize(const workbench *bench, matrix_view square, bool *is_sound)
{
    const square_batch batch = batch_of_one(square.memory, square.rows);
    TRY(solvers_orthogonalize(bench->device, &batch, TOTAL(bench, solver_info),
                              bench->solver_room));
    return judge(bench, square, is_sound);
}

instep_status bench_scale_to_root(const workbench *bench, line_job numbers, matrix_view vectors)
{
    return launch(bench, LINE_ROOT, in_rows(numbers, vectors),
                  (line_memories){.a = vectors.memory, .b = bench->values});
}
