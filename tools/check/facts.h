// What each rank knows about its launch. docs/check.md lists the keys.
#pragma once

#include <instep/world.h>

#include <jansson.h>
#include <sys/types.h>

// The environment variables that bear on a job. Read them before a world is made: that sets some.
json_t *read_variables(void);

// Of a process that has no place in a world yet. Its rank is its launcher's number for it.
json_t *process_facts(json_t *variables, pid_t launcher);

// Adds the rank's device and CPUs, the backend and the transport.
void add_placement(const instep_world_info *info, const instep_device_info *device, json_t *facts);

// Appends every rank's `own` to `all`, on rank 0. Collective.
instep_status gather_json(instep_world *world, const json_t *own, json_t *all);
