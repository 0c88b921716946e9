// What the files of the operations on rows share. See kernels/ops/transformer/.
#pragma once

#include "single/ops/launch.h"
#include "single/ops/workspace.h"

#include "ops/transformer/rows.h"

// ---- layout.c

// A CPU's group takes rows of about so many elements in all.
enum { HOST_GROUP_ELEMENTS = 2048 };

static inline operand_use slot_use(int slot)
{
    return slot == ROW_OUTPUT ? WRITTEN : READ;
}

// The widest pack of `dtype` that divides `columns`.
int widest_pack(instep_dtype dtype, int64_t columns);

// Leaves an operand as it lies if its rows are dense and start on whole packs, and else puts a
// copy in its place.
instep_status make_rows_packed(workspace *room, operand_use use, int pack, operand *replaced);

// The same for rows that may start anywhere in a pack, as long as all operands' do alike.
instep_status make_skews_alike(workspace *room, int pack, operand slots[ROW_SLOTS]);

// Of the slots that have a name. The first has one, and is not empty.
row_layout lay_out_rows(const operand slots[ROW_SLOTS]);

// Sets the first ROW_SLOTS memories, and returns the bytes that they move.
int64_t bind_rows(const operand slots[ROW_SLOTS], instep_memory *memories);

// ---- plan.c

// The constants of rows.cl, and the size of its launch.
typedef struct row_plan {
    int pack;
    int turns;
    int team;
    int threads;
    int resident;
    bool is_long;
    bool is_skewed;
    int64_t rounds;
    int64_t groups;
} row_plan;

// Of the layout it reads only the numbers of rows and columns.
row_plan plan_rows(const instep_device *device, const row_parameters *parameters);

// ---- rows.c and rope.c. Operands have been checked, and those that are absent have no name.

typedef struct row_job {
    int operation;
    double scalar;
    operand slots[ROW_SLOTS];
    operand side;   // The weight, or the labels.
    operand totals; // The weight's gradient, or the losses.
} row_job;

instep_status rows_run(instep_stream *stream, row_job *job);

instep_status rope_run(instep_stream *stream, bool pairs_halves, float direction,
                       operand slots[ROW_SLOTS]);

void rope_visit_kernels(kernel_visitor *visit);
void transformer_visit_kernels(kernel_visitor *visit);

// ---- webgpu.c

// Any job but RMSNorm's, if it is not empty.
instep_status softmax_on_webgpu(workspace *room, row_job *job);

// ---- host.c

extern host_function *const *const rows_on_host;
extern host_function *const *const rope_on_host;
