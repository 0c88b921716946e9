// Many copies, fixed in advance, in one launch. Where handles are not addresses it takes one launch
// for each pair of buffers.
#pragma once

#include "single/runtime/holdings.h"
#include "single/runtime/kernel.h"

// Both have the same, even size. It may be 0.
typedef struct copy_pair {
    instep_memory source;
    instep_memory target;
} copy_pair;

typedef struct copy_list {
    const kernel *kernel;
    instep_memory entries;
    struct copy_launch *launches;
    int64_t launch_count;
} copy_list;

kernel_request copy_list_request(void);

// The list's table goes into `held`. Call copy_list_free even if this fails.
instep_status copy_list_make(holdings *held, const copy_pair *pairs, int64_t count,
                             copy_list *list);
instep_status copy_list_run(instep_device *device, const copy_list *list);
void copy_list_free(copy_list *list);
