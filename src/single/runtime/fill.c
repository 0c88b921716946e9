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
    const fill_parameters parameters = {target.bytes, value};
    const instep_memory memories[] = {target};
    // One more piece, in case the range starts in the middle of one.
    const int64_t pieces = divide_up(target.bytes, FILL_PIECE_BYTES) + 1;
    return kernel_launch(device, fill, divide_up(pieces, FILL_THREADS),
                         KERNEL_ARGUMENTS(memories, parameters));
}
