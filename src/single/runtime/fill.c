#include "single/runtime/fill.h"

#include "base/arithmetic.h"

#include "runtime/fill.h"

kernel_request fill_request(void)
{
    return (kernel_request){.file = "runtime/fill.cl", .entry = "fill", .threads = FILL_THREADS};
}

instep_status fill_by_kernel(instep_device *device, uint8_t value, instep_memory target)
{
    const kernel_request request = fill_request();
    const kernel *fill = NULL;
    TRY(kernel_get(device, &request, &fill));
    for (int64_t done = 0; done < target.bytes;) {
        const instep_memory memories[] = {kernel_reach(device, target, done)};
        const fill_parameters parameters = {memories[0].bytes, value};
        // One more piece, in case the range starts in the middle of one.
        const int64_t pieces = divide_up(parameters.bytes, FILL_PIECE_BYTES) + 1;
        TRY(kernel_launch(device, fill, divide_up(pieces, FILL_THREADS),
                          KERNEL_ARGUMENTS_MOVING(memories, parameters, parameters.bytes)));
        done += parameters.bytes;
    }
    return INSTEP_OK;
}
