// A model in training. Its gradients follow from its weights and the step, and reduce to the same
// bits at any rank count. So every layout must give the same run.
#pragma once

#include "checkpoint/model.h"
#include "checkpoint/scratch.h"

typedef struct layout {
    instep_optimizer_options options; // The job adds the size, the reduction and the seed.
    bool caller_holds_weights;
    bool is_reversed; // The order of the groups, and of the parameters.
    bool commits_often;
    // It starts with other weights, another seed and other hyperparameters, and has a gradient for
    // every tensor in every step. A load is to leave no trace of that.
    bool is_stranger;
} layout;

typedef struct job {
    model net;
    layout laid;
    instep_world *world;
    instep_optimizer *optimizer;
    int step;
    int32_t groups[MOST_GROUPS]; // The library's numbers for the model's.
    int32_t parameters[MOST_TENSORS];
    instep_memory callers_weights[MOST_TENSORS];
} job;

job *job_start(instep_world *world, model net, layout laid);
void job_end(job *run);

// On test_world, at stage 1, after so many steps.
job *job_after(model net, int steps);
job *stranger_after(model net, int steps);

// Returns what the library's step does.
instep_status job_step(job *run);
void job_train(job *run, int steps);

// Saves with default options.
void job_save(const job *run, const char *folder);

// The load must succeed. The job goes on from its step, and is a stranger no longer.
instep_load_result job_load(job *run, const char *path, const instep_load_options *options);

// The visible weights, for free(). It gathers every unit.
double *job_weights(const job *run, int tensor);

// ---- record.c

// All that the library shows of the job, a line for each array, counter and hyperparameter:
//
//   first: exp_avg 3f09c1d2a4b5e6f7
//   group 0: setting lr 0.125, scheduled 0.0625
//   optimizer: loss scale 4
const char *record_of(const job *run);

// The record of a run that was never saved, on this rank alone.
const char *unbroken_record(model net, int steps);

// The call fails on every rank of test_world with one message, and leaves the job as it was.
#define assert_refusal_changes_nothing(run, call, status, ...)                                     \
    do {                                                                                           \
        const char *record_before = record_of(run);                                                \
        assert_all_fail(call, status, __VA_ARGS__);                                                \
        assert_same_lines(record_of(run), record_before);                                          \
    } while (0)
