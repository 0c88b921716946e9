#include "single/ops/webgpu.h"

#include <inttypes.h>

enum { LANE_ELEMENTS = 8 }; // With fewer each, merging would take longer than reading.

uint32_t wgsl_lanes(int64_t length, int64_t most)
{
    int64_t lanes = 1;
    while (2 * lanes <= most && lanes * LANE_ELEMENTS < length) {
        lanes *= 2;
    }
    return (uint32_t)lanes;
}

int64_t strided_span(int dims, const int64_t *shape, const int64_t *strides)
{
    int64_t span = 1;
    for (int dim = 0; dim < dims; dim++) {
        span += (shape[dim] - 1) * strides[dim];
    }
    return span;
}

int widest_dim(int dims, const int64_t *shape, const int64_t *strides)
{
    int widest = 0;
    for (int dim = 1; dim < dims; dim++) {
        if ((shape[dim] - 1) * strides[dim] > (shape[widest] - 1) * strides[widest]) {
            widest = dim;
        }
    }
    return widest;
}

instep_status wgsl_make_dense(workspace *room, operand_use use, operand *replaced)
{
    const instep_device *device = room->stream;
    const int64_t most = device->root->largest_binding / instep_dtype_size(replaced->dtype);
    if (replaced->count > most) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED,
                    "%s: `%s` is %s, but a kernel of the %s backend reaches %" PRId64
                    " elements of %s on this device; call it on parts",
                    replaced->operation, replaced->name, operand_shape(replaced).text,
                    instep_backend_name(device->info.backend), most,
                    instep_dtype_name(replaced->dtype));
    }
    return workspace_make_dense(room, use, 1, replaced);
}
