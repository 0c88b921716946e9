// What other operations use of the element-wise ones.
#pragma once

#include "single/ops/operand.h"

// Multiplies an fp32 operand in place.
instep_status elementwise_scale(instep_device *device, const operand *scaled, float factor);
