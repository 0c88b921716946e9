// The device's record of indexes out of range: see kernels/ops/index_fault.h.
#pragma once

#include "single/runtime/device.h"

// Makes the record on first use. It lasts as long as the device.
instep_status index_fault_memory(instep_device *device, instep_memory *memory);
