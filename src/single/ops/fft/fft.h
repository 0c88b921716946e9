// A transform is made of passes, each over as many of its axes as the backend takes at once.
#pragma once

#include "base/library.h"
#include "single/ops/launch.h"
#include "single/ops/workspace.h"

// Each exists only if the build has that part.
extern shared_library cufft_library, kissfft_library;

typedef enum fft_form { COMPLEX_TO_COMPLEX, REAL_TO_COMPLEX, COMPLEX_TO_REAL } fft_form;

enum { CUFFT_AXES = 3 };

// Neither tensor is empty, and they may be the same.
typedef struct fft_pass {
    fft_form form;
    bool is_inverse; // Its exponent is positive.
    double scale;
    int axis_count;
    int32_t axes[CUFFT_AXES]; // Ascending, except that one which is halved comes last.
    operand input, output;
    bool has_moved_output; // For cuFFT: it is [outer, inner, lengths...], unlike the input.
} fft_pass;

// The tensors of a pass whose axes are neighbours, as [outer, lengths..., inner]. The lengths are
// those of the real side, if there is one.
typedef struct fft_block {
    int64_t outer;
    int64_t lengths[CUFFT_AXES]; // Those that the pass lacks come first, and are 1.
    int64_t inner;
} fft_block;

fft_block fft_block_of(const fft_pass *pass);

static inline int64_t fft_points(const fft_block *block)
{
    return block->lengths[0] * block->lengths[1] * block->lengths[2];
}

// Loads a vendor's library, which is null if the build left it out.
instep_status fft_load(const operand *user, const char *name, shared_library *library);

// These may change the pass. The CPU's takes one axis.
instep_status fft_pass_on_cuda(workspace *room, fft_pass *pass);
instep_status fft_pass_on_cpu(workspace *room, fft_pass *pass);

// Queues cuFFT's own transform of dense tensors, with the device current. It does not scale.
// Where a side is real, `inner` is 1, and it goes forward from that side or back to it.
instep_status cufft_transform(instep_stream *stream, const fft_pass *pass, const fft_block *block);

void fft_visit_kernels(kernel_visitor *visit);
