// instep in a program that has CUDA memory, a stream and a current context of its own.
#include "optimizer/guest.h"
#include "optimizer/race.h"

#include <instep/cuda.h>

#include <cuda.h>

#define assert_cuda(function, ...) assert_int_equal(VENDOR(function)(__VA_ARGS__), CUDA_SUCCESS)

static CUdevice device;
static CUcontext context;
static CUstream stream;

static CUdeviceptr address(instep_memory memory)
{
    return (CUdeviceptr)memory.handle + memory.offset;
}

static void fill(instep_memory target, float value)
{
    assert_cuda(cuMemsetD32Async, address(target), bits_of(value), GUEST_COUNT, stream);
}

static void read_back(instep_memory source, float *values)
{
    assert_cuda(cuMemcpyDtoHAsync, values, address(source), source.bytes, stream);
    assert_cuda(cuStreamSynchronize, stream);
}

static void stall(void *unused)
{
    (void)unused;
    wait_at_gate();
}

static void hold_up(void)
{
    assert_cuda(cuLaunchHostFunc, stream, stall, NULL);
}

static void doze(void *unused)
{
    (void)unused;
    nap();
}

static void delay_the_stream(void)
{
    assert_cuda(cuLaunchHostFunc, stream, doze, NULL);
}

static instep_memory allocate(void)
{
    instep_memory memory = {.bytes = GUEST_COUNT * sizeof(float)};
    CUdeviceptr pointer = 0;
    assert_cuda(cuMemAlloc, &pointer, memory.bytes);
    memory.handle = (void *)pointer;
    return memory;
}

static CUcontext current_context(void)
{
    CUcontext current = NULL;
    assert_cuda(cuCtxGetCurrent, &current);
    return current;
}

// The world was made on this thread too.
static void no_context_is_left_current(void **state)
{
    assert_null(current_context());
    instep_optimizer *optimizer = adam_optimizer(options_of(state));
    add_and_commit(optimizer, ones("weight", GUEST_COUNT, INSTEP_FP32));
    assert_null(current_context());
    step_with(optimizer, 1);
    assert_null(current_context());
    assert_weights(optimizer, 0, 0.9);
    instep_optimizer_destroy(optimizer);
    assert_null(current_context());
}

static int move_to_own_stream(void **state)
{
    (void)state;
    assert_cuda(cuDeviceGet, &device, test_device_info().index);
    assert_cuda(cuDevicePrimaryCtxRetain, &context, device);
    assert_cuda(cuCtxPushCurrent, context);
    // Work on the default stream would not wait for this one.
    assert_cuda(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    assert_ok(instep_cuda_set_stream(test_device, stream));
    return 0;
}

static int release_own_stream(void **state)
{
    (void)state;
    assert_ptr_equal(current_context(), context);
    assert_ok(instep_cuda_set_stream(test_device, NULL));
    assert_cuda(cuStreamDestroy, stream);
    assert_cuda(cuCtxPopCurrent, &context);
    assert_null(current_context());
    assert_cuda(cuDevicePrimaryCtxRelease, device);
    return 0;
}

static void work_keeps_to_the_callers_stream(void **state)
{
    caller host = {.fill = fill, .read = read_back, .hold_up = hold_up};
    for (int t = 0; t < GUEST_TENSORS; t++) {
        host.weights[t] = allocate();
        host.gradients[t] = allocate();
    }

    check_stream_order(&host, options_of(state));
    assert_ptr_equal(current_context(), context);
    for (int t = 0; t < GUEST_TENSORS; t++) {
        assert_cuda(cuMemFree, address(host.weights[t]));
        assert_cuda(cuMemFree, address(host.gradients[t]));
    }
}

static void delays_on_the_stream_change_no_bit(void **state)
{
    check_overlap_changes_no_bit(options_of(state), delay_the_stream);
}

int main(void)
{
    harness_start();
    vendor_open("libcuda.so.1");
    const struct CMUnitTest contexts[] = {cmocka_unit_test(no_context_is_left_current)};
    const struct CMUnitTest streams[] = {BELOW_STAGE_3(work_keeps_to_the_callers_stream)};
    const struct CMUnitTest races[] = {AT_STAGE(delays_on_the_stream_change_no_bit, 1),
                                       AT_STAGE(delays_on_the_stream_change_no_bit, 3)};
    int failures = cmocka_run_group_tests(contexts, NULL, NULL);
    failures += cmocka_run_group_tests(streams, move_to_own_stream, release_own_stream);
    if (test_ranks > 1) {
        failures += cmocka_run_group_tests(races, move_to_own_stream, release_own_stream);
    }
    return harness_finish(failures);
}
