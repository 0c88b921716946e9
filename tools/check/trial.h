// A trial does something that a job does, on every rank, and verifies the result.
#pragma once

#include <instep/instep.h>

#include <jansson.h>
#include <stdbool.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const instep_status tried = (call);                                                        \
        if (tried != INSTEP_OK) {                                                                  \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

typedef struct trial {
    instep_world *world;
    const instep_device_info *device;
    int64_t bytes;      // Of a collective's larger buffer.
    const char *folder; // For the checkpoint.
    json_t *row;        // Of the report. A trial may add to it.
    char problem[1024]; // This rank's first. Empty if there is none.
} trial;

__attribute__((format(printf, 2, 3))) void find_fault(trial *self, const char *format, ...);

// Makes the library's message the problem, if `status` is an error. Returns `status`.
instep_status keep_error(trial *self, instep_status status);

// Whether no rank has had a problem so far. Collective.
bool all_is_well(trial *self);

// The same on every machine, and with no pattern that a misplaced block could hide in.
uint32_t scramble(uint64_t number);

// ---- The trials. All are collective.

typedef enum collective {
    ALL_REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    ALL_TO_ALL,
    BROADCAST,
    COLLECTIVE_COUNT,
} collective;

const char *collective_name(collective kind);
void try_collective(trial *self, collective kind);

void try_step_alone(trial *self);
void try_step_together(trial *self);
void try_checkpoint(trial *self);
