// What the parts of instep-bench share. Any failure ends the job.
#pragma once

#include <instep/instep.h>

#include <jansson.h>
#include <stdbool.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef struct shape {
    int32_t dims;
    int64_t sizes[2];
} shape;

typedef struct model {
    const char *name;
    int64_t width; // Of GPT-2; 0 for the model of many small tensors.
    int32_t layers;
} model;

// A way to run AdamW.
typedef struct recipe {
    const char *name;
    instep_dtype dtype;
    bool checks;
    bool clips;
    int64_t bytes_per_parameter; // The least that the work needs to read and write.
} recipe;

typedef struct workload {
    const model *model;
    const recipe *recipe;
    bool caller_memory; // Each tensor in allocations of its own, as a framework has them.
    instep_stage stage;
} workload;

// ---- main.c

extern instep_world *world;
extern instep_device *device;

void check(instep_status status);
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);

// ---- workload.c

extern const model models[3];
extern const recipe recipes[4];

int32_t model_tensors(const model *chosen);
shape model_shape(const model *chosen, int32_t tensor);
int64_t model_parameters(const model *chosen);

// Fills `target` with random values of `dtype`. Zeros can be faster than real data.
void fill_random(instep_dtype dtype, instep_memory target);

typedef struct subject {
    workload work;
    instep_optimizer *optimizer;
    instep_memory *allocations; // The caller's weights and gradients.
} subject;

subject subject_create(const workload *work);

// One step with every gradient. With `writes_gradients`, it makes them up first.
void subject_step(const subject *tested, bool writes_gradients);

// Also fails unless all `steps` were applied: a skipped step would be a fast one.
void subject_destroy(subject *tested, int64_t steps);

// ---- timing.c

// Bytes read and written a second by a large copy on the device.
double measure_copy_bandwidth(void);
json_t *measure_time(const workload *work, int steps, double copy_bandwidth);

// ---- footprint.c

// Collective.
json_t *measure_footprint(const workload *work);
