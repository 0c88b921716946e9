// The command line of a training example.
#pragma once

#include <instep/instep.h>

#include <stdbool.h>

// A size of the model that a program lets the command line set.
typedef struct model_size {
    const char *flag; // Null in the places that the program does not use.
    const char *meaning;
    int64_t value;
    int64_t most;
} model_size;

enum { MODEL_SIZES = 4 };

typedef struct training_options {
    model_size sizes[MODEL_SIZES];
    const char *data; // With no default, it must be given.
    int64_t steps;
    int64_t batch;       // Of all ranks together.
    int64_t micro_batch; // 0 for no limit, unless the run is reproducible.
    int64_t seed;
    const char *optimizer;
    double learning_rate; // NaN for one that suits the rule.
    const char *schedule; // May be null.
    double ema_decay;
    instep_dtype dtype;
    bool lacks_fp64; // The program's model does.
    instep_master master;
    instep_state_format state_format;
    int64_t report_every;
    bool json;

    // The layout.
    instep_stage stage;
    int32_t shard_ranks;
    int64_t bucket_bytes;
    instep_overlap overlap;
    double offload;
    bool reproducible;

    // Lasting through failures.
    const char *checkpoint_folder; // May be null.
    int64_t save_every;            // 0 for only at the end.
    int32_t keep;                  // 0 for the library's default.
    bool saves_asynchronously;
    int64_t check_every; // 0 for never.
    bool reports_health;
} training_options;

// `purpose` opens the text of --help, which exits. A bad command line ends the job.
training_options options_parse(int argc, char **argv, const char *purpose,
                               const training_options *defaults);

// Whether something that is done every so many steps, or never if that is 0, follows this step.
static inline bool is_due(int64_t step, int64_t every)
{
    return every > 0 && step % every == 0;
}

// From 0 to 3.
int stage_number(instep_stage stage);
