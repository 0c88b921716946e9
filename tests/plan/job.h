// A small model, set up alike as a plan and as a real optimizer.
#pragma once

#include "support/harness.h"

enum { JOB_TENSORS = 7, JOB_UNITS = 3, JOB_ROWS = 300 };

typedef struct job {
    const char *name;
    // Muon gets the layers' matrices and SparseAdam the embedding, and AdamW the rest. Default:
    // adamw.
    const char *rule;
    instep_optimizer_options options;
    instep_dtype dtype;
    int64_t width; // It has about 8 times its square in parameters.
} job;

typedef struct outlook {
    instep_forecast step;
    instep_footprint held;
} outlook;

// Without its parameters.
instep_plan *job_start_plan(const job *chosen, instep_cluster cluster);
instep_parameter job_parameter(const job *chosen, int index);

outlook outlook_of(instep_plan *planned);
outlook job_foresee(const job *chosen, instep_cluster cluster);

instep_optimizer *job_commit(const job *chosen, instep_world *world);

// With the loop that serves every stage. `rows` is zeroed, with room for JOB_ROWS rows.
void job_step(const job *chosen, instep_world *world, instep_optimizer *optimizer,
              instep_memory rows);
