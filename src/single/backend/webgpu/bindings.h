// Which memories a kernel's WGSL declares. wgpu could work that out, but does not tell.
#pragma once

#include "single/backend/backend.h"

// Binding b of group 0 is memory b % MAX_KERNEL_MEMORIES.
enum { MAX_BINDINGS = 3 * MAX_KERNEL_MEMORIES };

typedef struct binding_list {
    int count;
    uint32_t numbers[MAX_BINDINGS];
} binding_list;

// Lists the bindings of group 0. `writable` is the text with all storage made read_write, and
// with an assertion that its workgroup memory fits. Free it.
instep_status bindings_read(const char *text, uint32_t most_shared_bytes, binding_list *list,
                            char **writable);
