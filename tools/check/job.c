#include "check/job.h"

#include "report.h"
#include "values.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

json_t *group_by_host(const json_t *ranks)
{
    json_t *hosts = json_array();
    json_t *by_name = json_object();
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        json_t *rank = json_array_get(ranks, i);
        const char *name = text_at(rank, "host");
        if (!json_object_get(by_name, name)) {
            json_object_set_new(by_name, name, json_array());
            json_array_append(hosts, json_object_get(by_name, name));
        }
        json_array_append(json_object_get(by_name, name), rank);
    }
    json_decref(by_name);
    return hosts;
}

const char *variable_of(const json_t *rank, const char *name)
{
    return text_at(json_object_get(rank, "variables"), name);
}

bool is_switched_on(const json_t *rank, const char *name)
{
    static const choice on[] = {{"1", "true", true}, {"yes", "on", true}, {0}};
    return find_choice(on, variable_of(rank, name));
}

const char *gpu_identity(const json_t *device)
{
    if (!json_is_true(json_object_get(device, "is_gpu"))) {
        return "";
    }
    return text_at(device, text_at(device, "uuid")[0] ? "uuid" : "pci_address");
}

static hwloc_bitmap_t new_set(void)
{
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    if (!set) {
        exit_for_memory();
    }
    return set;
}

hwloc_bitmap_t read_cpus(const char *list)
{
    hwloc_bitmap_t cpus = new_set();
    if (!strstr(list, "...")) {
        hwloc_bitmap_list_sscanf(cpus, list);
    }
    return cpus;
}

json_t *name_ranks(const json_t *numbers)
{
    hwloc_bitmap_t set = new_set();
    FOR_EACH(number, numbers) {
        hwloc_bitmap_set(set, (unsigned)json_integer_value(number));
    }
    char list[64];
    json_t *name = NULL;
    if (hwloc_bitmap_list_snprintf(list, sizeof list, set) < (int)sizeof list) {
        name = formatted("rank%s %s", json_array_size(numbers) > 1 ? "s" : "", list);
    } else {
        name = formatted("%zu ranks: %.*s,...", json_array_size(numbers),
                         (int)(strrchr(list, ',') - list), list);
    }
    hwloc_bitmap_free(set);
    return name;
}
