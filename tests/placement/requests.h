// Short ways to say what a rank sees.
#pragma once

#include "collective/affinity/assignment.h"

// From a list such as "0-3,8".
cpu_mask cpus(const char *list);

// Adds a GPU at the next index. Either text may be empty.
void add_gpu(device_list *list, const char *uuid, const char *pci_address);

#define assert_cpus(mask, expected)                                                                \
    do {                                                                                           \
        char listed[256];                                                                          \
        cpu_mask_format(&(mask), listed, sizeof listed);                                           \
        assert_string_equal(listed, expected);                                                     \
    } while (0)
