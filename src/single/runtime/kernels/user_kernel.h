// A user's kernel is a declaration, and a kernel of the cache's like any of the library's.
#pragma once

#include "single/runtime/kernel.h"
#include "single/runtime/kernels/declaration.h"

struct instep_kernel {
    device_dependent dependent;
    instep_device *root;
    const kernel *built;
    instep_host_kernel *host;
    void *host_context;
    declaration declared;
};

// The CPU's twin of every user's kernel. It calls the user's function.
extern host_function *const user_kernel_on_host[ISA_COUNT];
