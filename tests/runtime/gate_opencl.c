#include "runtime/gate.h"

#include <instep/opencl.h>

#include <CL/cl.h>

#define assert_opencl(function, ...) assert_int_equal(VENDOR(function)(__VA_ARGS__), CL_SUCCESS)

static cl_event opened;

int gate_prepare(void)
{
    vendor_open("libOpenCL.so.1");
    return 0;
}

void gate_close(instep_stream *stream)
{
    cl_command_queue queue = NULL;
    cl_context context = NULL;
    assert_ok(instep_opencl_get_queue(stream, &queue));
    assert_opencl(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context,
                  NULL);
    opened = VENDOR(clCreateUserEvent)(context, NULL);
    assert_opencl(clEnqueueBarrierWithWaitList, queue, 1, &opened, NULL);
}

void gate_open(void)
{
    assert_opencl(clSetUserEventStatus, opened, CL_COMPLETE);
    assert_opencl(clReleaseEvent, opened);
}
