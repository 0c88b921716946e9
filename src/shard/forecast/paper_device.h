// A device that only counts: it grants any allocation, and does nothing that it is asked to.
#pragma once

#include "single/runtime/device.h"

// It passes for a device of `backend`, wherever sizes depend on that.
instep_status paper_device_open(instep_backend backend, instep_device **device);
