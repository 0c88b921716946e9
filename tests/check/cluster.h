// The facts of jobs that cannot run here.
#pragma once

#include <jansson.h>

// A right launch by `srun --mpi=pmix`, on hosts with 32 cores and `gpus` GPUs, with a rank on each.
json_t *launch_on_gpus(int hosts, int gpus);

// Merges `changes`, in which ' stands for ", into the facts of the ranks `first` to `last`. A null
// removes the key.
void change(json_t *ranks, int first, int last, const char *changes);
