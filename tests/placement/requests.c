#include "placement/requests.h"

#include "base/text.h"

#include <stdlib.h>

cpu_mask cpus(const char *list)
{
    cpu_mask mask = {0};
    while (*list) {
        char *end = NULL;
        const long first = strtol(list, &end, 10);
        const long last = *end == '-' ? strtol(end + 1, &end, 10) : first;
        for (long cpu = first; cpu <= last; cpu++) {
            cpu_mask_add(&mask, (int)cpu);
        }
        list = *end ? end + 1 : end;
    }
    return mask;
}

void add_gpu(device_list *list, const char *uuid, const char *pci_address)
{
    instep_device_info *gpu = &list->devices[list->count];
    *gpu = (instep_device_info){.index = list->count++, .is_gpu = 1, .name = "Test GPU"};
    COPY_TEXT(gpu->uuid, uuid);
    COPY_TEXT(gpu->pci_address, pci_address);
}
