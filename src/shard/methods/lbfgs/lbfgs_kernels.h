// Every kernel that L-BFGS can build.
#pragma once

#include "single/runtime/kernel.h"

enum { LBFGS_TRANSFER, LBFGS_COMBINE, LBFGS_PRODUCTS, LBFGS_KERNELS };

int lbfgs_kernel_count(void);
kernel_request lbfgs_kernel_request(int index);
