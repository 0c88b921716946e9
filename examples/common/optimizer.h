// The optimizer that a command line asks for.
#pragma once

#include "common/options.h"

// It has its groups and no parameters. It sums gradients, and divides them by the whole batch.
instep_optimizer *optimizer_create(const training_options *options);

// Sets what may change on a resume: the rate, the average's decay, and the schedule, which then
// forgets its plateaus.
void optimizer_tune(instep_optimizer *optimizer, const training_options *options,
                    bool sets_schedule);

// That of --lr, or else one that suits the rule.
double optimizer_first_rate(const training_options *options);

// Hidden matrices belong in group 0, and other parameters in this one. They differ only for Muon.
int32_t optimizer_other_group(const training_options *options);

// Whether there is an average of the weights, which is then the better thing to test.
bool optimizer_keeps_average(const training_options *options);

instep_tensor weights_view(const instep_optimizer *optimizer, int32_t parameter);
instep_tensor gradient_view(instep_optimizer *optimizer, int32_t parameter);

enum { NO_UNIT = -1 };

// The next unit travels while this one is in use.
void gather_unit(instep_optimizer *optimizer, int64_t unit, int64_t next);

// Sets the learning rate for step number `step`, unless a schedule does, and takes that step.
void optimizer_step(instep_optimizer *optimizer, const training_options *options, int64_t step);
