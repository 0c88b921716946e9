// Finding and describing OpenCL devices.
#pragma once

#include "single/backend/backend.h"
#include "single/backend/opencl_loader.h"

// Lists the GPUs of every platform or, if there is none, the other devices. With a `queue` it lists
// that queue's device alone. `ids` gets the devices in the list's order.
instep_status opencl_find_devices(cl_command_queue queue, device_list *list,
                                  cl_device_id ids[MAX_DEVICES]);

bool opencl_rounds_correctly(cl_device_id id);
