// Runs one collective on made-up data, and checks every byte of its target and all around it.
#pragma once

#include <instep/instep.h>

#include <stdbool.h>

typedef enum collective {
    ALL_REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    ALL_TO_ALL,
    BROADCAST,
    COLLECTIVE_COUNT,
} collective;

typedef struct exchange {
    collective kind;
    instep_dtype dtype; // INSTEP_UINT8 suits those that only move bytes.
    instep_reduction reduction;
    int64_t count; // Of the elements in one part.
    bool in_place; // A broadcast always is, and an all-to-all never.
    int skew;      // Elements by which the memory is off alignment.
    int root;
} exchange;

void check_exchange(instep_world *world, exchange plan);
