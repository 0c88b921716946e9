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
    bool hidden_only; // Just the layers' matrices.
} model;

// A way to run the optimizer.
typedef struct recipe {
    const char *name;
    const char *rule;
    struct {
        const char *name; // Null if the rule's defaults will do.
        double value;
    } option;
    instep_dtype dtype; // Of weights and gradients.
    instep_master master;
    instep_state_format state_format;
    bool checks;
    bool clips;
    bool hidden_only;

    // What the bytes are counted from: arrays with an element for each weight.
    int states;  // Read and written in every step.
    int rereads; // Read once more, as a norm must be known before the update.
} recipe;

typedef struct family {
    const char *name;
    const recipe *recipes;
    int count;
} family;

typedef struct workload {
    model model;
    const recipe *recipe;
    bool caller_memory; // Each tensor in allocations of its own, as a framework has them.
    instep_stage stage;
} workload;

// ---- main.c

extern instep_world *world;
extern instep_device *device;

void check(instep_status status);
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);

// ---- recipes.c

extern const family families[5];

instep_dtype recipe_dtype(const recipe *chosen);

// The least bytes that a step must read and write for a parameter, and the least held for one.
// Lookahead's work is spread over its `lookahead_steps`, which may be 0.
double recipe_bytes_moved(const recipe *chosen, int lookahead_steps);
double recipe_bytes_held(const recipe *chosen);

// ---- workload.c

extern const model models[3];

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

// By the optimizer's own count, and with the caller's weights and gradients.
int64_t subject_bytes_held(const subject *tested);

// Also fails unless all `steps` were applied and left finite weights: other steps may be faster.
void subject_destroy(subject *tested, int64_t steps);

// ---- timing.c

// Bytes read and written a second by a large copy on the device.
double measure_copy_bandwidth(void);
json_t *measure_time(const workload *work, int least_steps, double copy_bandwidth);

// ---- footprint.c

// Collective.
json_t *measure_footprint(const workload *work);
