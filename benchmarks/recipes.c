// The ways to run the optimizer that are measured, and the least bytes that each needs.
#include "bench.h"

// clang-format off
static const recipe adamw[] = {
    {"fp32",       "adamw", .states = 2},
    {"fp32-check", "adamw", .states = 2, .checks = true},
    {"fp32-clip",  "adamw", .states = 2, .checks = true, .clips = true},
    {"bf16-clip",  "adamw", .states = 2, .checks = true, .clips = true, .dtype = INSTEP_BF16},
};

static const recipe elementwise[] = {
    {"sgd",                "sgd",                .states = 0},
    {"sgd-momentum",       "sgd",                .states = 1, .option = {"momentum", 0.9}},
    {"amsgrad",            "adam",               .states = 3, .option = {"amsgrad", 1}},
    {"rmsprop",            "rmsprop",            .states = 1},
    {"adagrad",            "adagrad",            .states = 1},
    {"adadelta",           "adadelta",           .states = 2},
    {"adamax",             "adamax",             .states = 2},
    {"nadam",              "nadam",              .states = 2},
    {"radam",              "radam",              .states = 2},
    {"rprop",              "rprop",              .states = 2},
    // Before step t0 the average is a copy of the weights, and need not be read.
    {"asgd",               "asgd",               .states = 1, .option = {"t0", 0}},
    {"lion",               "lion",               .states = 1},
    {"adabound",           "adabound",           .states = 2},
    {"ademamix",           "ademamix",           .states = 3},
    {"adamw-schedulefree", "adamw_schedulefree", .states = 2},
    {"ranger",             "ranger",             .states = 2},
    {"adamw-ema",          "adamw",              .states = 3, .option = {"ema_decay", 0.999}},
};

static const recipe norms[] = {
    // Its second pass reads the weights and both moments again.
    {"lamb",      "lamb",      .states = 2, .rereads = 3},
    // Its first pass reads the weights and the gradient.
    {"lars",      "lars",      .states = 1, .rereads = 2, .option = {"momentum", 0.9}},
    // It reads the gradient for the factors, then for the update's size, and the weights for
    // theirs. The factors are too small to count. instep reads the gradient yet again, for the
    // largest element of each row and column, but the rule itself does not need that.
    {"adafactor", "adafactor", .states = 0, .rereads = 3},
};

#define CLIPPED_BF16_ADAMW "adamw", .states = 2, .checks = true, .clips = true, .dtype = INSTEP_BF16

static const recipe precision[] = {
    {"fp64",           "adamw", .states = 2, .dtype = INSTEP_FP64},
    {"fp16-scaled",    "adamw", .states = 2, .dtype = INSTEP_FP16, .checks = true,
                       .option = {"loss_scaling", 1}},
    {"bf16-state",     CLIPPED_BF16_ADAMW, .state_format = INSTEP_STATE_BF16},
    {"bf16-no-master", CLIPPED_BF16_ADAMW, .master = INSTEP_MASTER_NONE},
    {"bf16-8bit",      CLIPPED_BF16_ADAMW, .master = INSTEP_MASTER_24_BIT,
                       .state_format = INSTEP_STATE_8_BIT},
    {"bf16-smallest",  CLIPPED_BF16_ADAMW, .master = INSTEP_MASTER_NONE,
                       .state_format = INSTEP_STATE_8_BIT},
};

// Its limit is the matrix products, so its share of the copy says little.
static const recipe muon[] = {{"muon", "muon", .states = 1, .hidden_only = true}};
// clang-format on

const family families[] = {
    {"adamw", adamw, COUNT_OF(adamw)},
    {"elementwise", elementwise, COUNT_OF(elementwise)},
    {"precision", precision, COUNT_OF(precision)},
    {"norms", norms, COUNT_OF(norms)},
    {"muon", muon, COUNT_OF(muon)},
};

instep_dtype recipe_dtype(const recipe *chosen)
{
    return chosen->dtype ? chosen->dtype : INSTEP_FP32;
}

// ---- The bytes of one element

static double weight_bytes(const recipe *chosen)
{
    return (double)instep_dtype_size(recipe_dtype(chosen));
}

// An exact master has an fp16 weight beside it, where any other has its weight as a part of it.
static bool has_separate_master(const recipe *chosen)
{
    return chosen->dtype == INSTEP_FP16 && chosen->master <= INSTEP_MASTER_EXACT;
}

static double master_bytes(const recipe *chosen)
{
    if (weight_bytes(chosen) > 2 || chosen->master == INSTEP_MASTER_NONE) {
        return weight_bytes(chosen);
    }
    return chosen->master == INSTEP_MASTER_24_BIT ? 3 : 4;
}

static double state_bytes(const recipe *chosen)
{
    switch (chosen->state_format) {
    case INSTEP_STATE_BF16:
        return 2;
    case INSTEP_STATE_8_BIT:
        return 1 + 1.0 / 16;
    default:
        return chosen->dtype == INSTEP_FP64 ? 8 : 4;
    }
}

// What a step both reads and writes.
static double updated_bytes(const recipe *chosen)
{
    return master_bytes(chosen) + chosen->states * state_bytes(chosen);
}

// What it does only one of: it reads the gradient, and writes a weight that has a separate master.
static double one_way_bytes(const recipe *chosen)
{
    return (1 + has_separate_master(chosen)) * weight_bytes(chosen);
}

double recipe_bytes_moved(const recipe *chosen, int lookahead_steps)
{
    const int rereads = chosen->rereads + (chosen->checks || chosen->clips);
    const double slow = lookahead_steps > 0 ? master_bytes(chosen) / lookahead_steps : 0;
    return 2 * (updated_bytes(chosen) + slow) + one_way_bytes(chosen) +
           rereads * weight_bytes(chosen);
}

double recipe_bytes_held(const recipe *chosen, instep_stage stage, int shards)
{
    const double all = updated_bytes(chosen) + one_way_bytes(chosen);
    const double unsharded =
        ((stage < INSTEP_STAGE_2) + (stage < INSTEP_STAGE_3)) * weight_bytes(chosen);
    return stage == INSTEP_STAGE_0 ? all : unsharded + (all - unsharded) / shards;
}
