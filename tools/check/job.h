// Reading the facts of a whole job: an array with an object for each rank.
#pragma once

#include <hwloc.h>
#include <jansson.h>
#include <stdbool.h>

// Runs the statement after it with `item` as each element of `array`.
#define FOR_EACH(item, array)                                                                      \
    for (size_t item##_index = 0; item##_index < json_array_size(array); item##_index++)           \
        for (const json_t *(item) = json_array_get(array, item##_index); item; (item) = NULL)

// An array with, for each host, the array of its ranks.
json_t *group_by_host(const json_t *ranks);

// Empty if it is unset.
const char *variable_of(const json_t *rank, const char *name);

// Whether the variable is a switch that is on.
bool is_switched_on(const json_t *rank, const char *name);

// Its UUID, or else its PCI address. Empty if it has neither, or is no GPU.
const char *gpu_identity(const json_t *device);

// Of a list such as "0-7,16-23". Empty if the list was cut short. The caller frees it.
hwloc_bitmap_t read_cpus(const char *list);

// "rank 3", or "ranks 0-7,12", of an array of numbers.
json_t *name_ranks(const json_t *numbers);
