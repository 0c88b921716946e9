// What the families of operations share of building and launching their kernels.
#pragma once

#include "single/runtime/kernel.h"

// Builds the kernel if this is its first use, and queues it. With no groups it does neither.
static inline instep_status launch_request(instep_stream *stream, const kernel_request *request,
                                           int64_t groups, const kernel_arguments *arguments)
{
    const kernel *built = NULL;
    TRY(groups > 0 ? kernel_get(stream, request, &built) : INSTEP_OK);
    return kernel_launch(stream, built, groups, arguments);
}

// Each family has a function that shows a visitor its kernels, in enough variants to reach all of
// their text. The tests compile those for CUDA, which needs no GPU.
typedef void kernel_visitor(kernel_request request);
