// The command line of a training example.
#pragma once

#include <instep/instep.h>

#include <stdbool.h>

typedef struct training_options {
    const char *data;
    int64_t steps;
    int64_t batch;       // Of all ranks together.
    int64_t micro_batch; // 0 for no limit, unless the run is reproducible.
    int64_t seed;
    const char *optimizer;
    double learning_rate; // NaN for one that suits the rule.
    const char *schedule; // May be null.
    double ema_decay;
    instep_dtype dtype;
    instep_master master;
    instep_state_format state_format;
    bool json;

    // The layout.
    instep_stage stage;
    int32_t shard_ranks;
    int64_t bucket_bytes;
    instep_overlap overlap;
    double offload;
    bool reproducible;
} training_options;

// `purpose` opens the text of --help, which exits. A bad command line ends the job.
training_options options_parse(int argc, char **argv, const char *purpose,
                               const training_options *defaults);

// From 0 to 3.
int stage_number(instep_stage stage);
