// Each rank makes a claim, all hear all, and so each comes to the same marks or the same error.
#include "shard/speeds/speeds.h"

#include "base/array.h"
#include "base/environment.h"
#include "base/fingerprint.h"
#include "base/log.h"
#include "base/text.h"
#include "collective/control.h"
#include "shard/engine.h"
#include "shard/speeds/list.h"
#include "shard/speeds/shares.h"
#include "shard/speeds/trial.h"

#include <math.h>
#include <stdlib.h>

#define VARIABLE "INSTEP_SPEEDS"

typedef struct claim {
    double speed;
    uint64_t list;  // A fingerprint of all ranks' speeds, if the rank was given those; or 0.
    uint64_t model; // A fingerprint of its device's name, if models round differently; or 0.
    instep_balance source;
    int32_t sharer;
} claim;

// One entry for each rank.
typedef struct hearing {
    claim *claims;
    double *speeds;
    double *slowest; // By sharer.
} hearing;

static instep_status hearing_open(int ranks, hearing *made)
{
    TRY(NEW_ARRAY(made->claims, ranks));
    TRY(NEW_ARRAY(made->speeds, ranks));
    return NEW_ARRAY(made->slowest, ranks);
}

static void hearing_close(hearing *closed)
{
    free(closed->claims);
    free(closed->speeds);
    free(closed->slowest);
}

// ---- This rank's claim

static instep_status check_options(const rank_speeds *options)
{
    if (options->wanted < INSTEP_BALANCE_EQUAL || options->wanted > INSTEP_BALANCE_MEASURED) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "balance is %d; it must be INSTEP_BALANCE_EQUAL, INSTEP_BALANCE_GIVEN or "
                    "INSTEP_BALANCE_MEASURED",
                    (int)options->wanted);
    }
    const bool is_needed = options->wanted == INSTEP_BALANCE_GIVEN;
    if (!isfinite(options->given) || options->given < 0 || (is_needed && options->given == 0)) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "speed is %g; it must be positive and finite",
                    options->given);
    }
    if (options->given > 0 && options->wanted != INSTEP_BALANCE_DEFAULT && !is_needed) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "speed is %g, but balance asks for %s shards",
                    options->given, options->wanted == INSTEP_BALANCE_EQUAL ? "equal" : "measured");
    }
    return INSTEP_OK;
}

static bool means_equal(const char *text)
{
    return !text || is_word(text, "") || is_word(text, "equal") || is_word(text, "off") ||
           is_word(text, "none");
}

// `listed` has room for all ranks' speeds.
static instep_status read_variable(const instep_world_info *info, double *listed, claim *mine)
{
    const char *text = environment_text(VARIABLE);
    if (means_equal(text)) {
        return INSTEP_OK;
    }
    if (is_word(text, "measure") || is_word(text, "measured")) {
        mine->source = INSTEP_BALANCE_MEASURED;
        return INSTEP_OK;
    }
    bool is_lone = false;
    const instep_status status = speed_list_read(VARIABLE, text, info->ranks, listed, &is_lone);
    if (status != INSTEP_OK) {
        return FAIL(status, "%s; or it can be \"measure\" or \"equal\"", instep_error_message());
    }
    mine->source = INSTEP_BALANCE_GIVEN;
    mine->speed = listed[info->rank];
    mine->list = is_lone ? 0 : fingerprint_bytes(0, listed, info->ranks * sizeof *listed);
    return INSTEP_OK;
}

// A compiler of WGSL may fuse and approximate as it likes.
static uint64_t model_of(const instep_device *device)
{
    const char *name = device->info.name;
    return device->backend->compiles_wgsl ? fingerprint_bytes(0, name, strlen(name)) : 0;
}

static instep_status make_claim(const instep_optimizer *optimizer, hearing *heard, claim *mine)
{
    const instep_world_info *info = &optimizer->world->info;
    const rank_speeds *options = &optimizer->speeds;
    *mine = (claim){
        .speed = 1,
        .model = model_of(optimizer->device),
        .source = INSTEP_BALANCE_EQUAL,
        .sharer = plan_is_sharded(&optimizer->layout) ? optimizer->shard : info->rank,
    };
    TRY(hearing_open(info->ranks, heard));
    TRY(check_options(options));
    if (options->given > 0) {
        mine->source = INSTEP_BALANCE_GIVEN;
        mine->speed = options->given;
    } else if (options->wanted != INSTEP_BALANCE_DEFAULT) {
        mine->source = options->wanted;
    } else {
        TRY(read_variable(info, heard->speeds, mine));
    }
    return INSTEP_OK;
}

// Once for a world, so that all its optimizers are cut alike.
static instep_status measure(instep_world *world)
{
    if (world->speed > 0) {
        return INSTEP_OK;
    }
    speed_trial trial;
    double speed = 0;
    instep_status status = control_agree(world, speed_trial_prepare(world->device, &trial));
    if (status == INSTEP_OK) {
        status = control_agree(world, speed_trial_run(&trial, &speed));
    }
    speed_trial_end(&trial);
    if (status != INSTEP_OK) {
        return FAIL(status, "measuring the ranks' speeds: %s", instep_error_message());
    }
    world->speed = speed;
    return INSTEP_OK;
}

// ---- All ranks' claims

static const char *deed_of(const claim *made)
{
    if (made->source == INSTEP_BALANCE_EQUAL) {
        return "has no speed";
    }
    return made->source == INSTEP_BALANCE_GIVEN ? "is given its speed" : "is to measure its speed";
}

static instep_status check_claims(const claim *claims, int ranks)
{
    int lister = 0;
    for (int rank = 1; rank < ranks; rank++) {
        if (claims[rank].source != claims[0].source) {
            return FAIL(INSTEP_ERROR_MISMATCH,
                        "rank 0 %s, but rank %d %s; give `speed`, `balance` or " VARIABLE
                        " to all ranks, or to none",
                        deed_of(&claims[0]), rank, deed_of(&claims[rank]));
        }
        lister = claims[lister].list ? lister : rank;
        if (claims[rank].list && claims[rank].list != claims[lister].list) {
            return FAIL(INSTEP_ERROR_MISMATCH, "ranks %d and %d have different lists in " VARIABLE,
                        lister, rank);
        }
    }
    return INSTEP_OK;
}

// Nothing brings replicas together again, so each must get the bits that the first of them does.
static instep_status check_replica(const instep_optimizer *optimizer, const claim *claims,
                                   const claim *mine)
{
    int first = 0;
    while (plan_is_sharded(&optimizer->layout) && claims[first].sharer != mine->sharer) {
        first++;
    }
    if (claims[first].model != mine->model) {
        return FAIL(INSTEP_ERROR_MISMATCH,
                    "its %s would repeat the update that rank %d does on another model of device, "
                    "and on WebGPU their weights would drift apart; use stage 1 or above, with "
                    "like devices at the same place in every group",
                    optimizer->device->info.name, first);
    }
    return INSTEP_OK;
}

// Replicas must be cut alike, and a step waits for the slowest of them.
static instep_status mark_shares(instep_optimizer *optimizer, hearing *heard)
{
    const int ranks = optimizer->layout.ranks;
    for (int rank = 0; rank < ranks; rank++) {
        heard->speeds[rank] = heard->claims[rank].speed;
        heard->slowest[rank] = INFINITY;
    }
    if (heard->claims[0].source == INSTEP_BALANCE_MEASURED) {
        TRY(shares_level(heard->speeds, ranks));
    }
    for (int rank = 0; rank < ranks; rank++) {
        double *slowest = &heard->slowest[heard->claims[rank].sharer];
        *slowest = fmin(*slowest, heard->speeds[rank]);
    }
    double *marks = NULL;
    TRY(shares_mark(heard->slowest, plan_sharers(&optimizer->layout), &marks));
    free(optimizer->speeds.marks);
    optimizer->layout.marks = optimizer->speeds.marks = marks;
    return INSTEP_OK;
}

static instep_status hear(instep_world *world, const claim *mine, hearing *heard)
{
    return control_all_gather(world, "the commit", world->control, sizeof *mine, mine,
                              heard->claims);
}

static instep_status agree(instep_optimizer *optimizer, hearing *heard)
{
    instep_world *world = optimizer->world;
    claim mine;
    TRY(control_agree(world, make_claim(optimizer, heard, &mine)));
    TRY(hear(world, &mine, heard));
    TRY(check_claims(heard->claims, world->info.ranks));
    TRY(control_agree(world, check_replica(optimizer, heard->claims, &mine)));
    if (mine.source == INSTEP_BALANCE_MEASURED && world->info.ranks > 1) {
        TRY(measure(world));
        mine.speed = world->speed;
        TRY(hear(world, &mine, heard));
    }
    optimizer->speeds.source = mine.source;
    optimizer->speeds.own = mine.speed;
    TRY(control_agree(world, mark_shares(optimizer, heard)));
    if (mine.source != INSTEP_BALANCE_EQUAL && world->info.ranks > 1) {
        log_line(LOG_INFO, "rank %d has a speed of %.3g, and takes %.1f%% of the shared work",
                 world->info.rank, mine.speed, 100 * plan_share(&optimizer->layout, mine.sharer));
    }
    return INSTEP_OK;
}

instep_status speeds_agree(instep_optimizer *optimizer)
{
    if (optimizer->world->is_on_paper) {
        return INSTEP_OK;
    }
    hearing heard = {0};
    const instep_status status = agree(optimizer, &heard);
    hearing_close(&heard);
    return status;
}

// ---- On paper

static instep_status assume(instep_optimizer *optimizer, const char *list, hearing *heard)
{
    const plan_options *layout = &optimizer->layout;
    TRY(hearing_open(layout->ranks, heard));
    TRY(speed_list_read("speeds", list, layout->ranks, heard->speeds, &(bool){false}));
    for (int rank = 0; rank < layout->ranks; rank++) {
        heard->claims[rank] = (claim){.speed = heard->speeds[rank],
                                      .source = INSTEP_BALANCE_GIVEN,
                                      .sharer = rank % plan_sharers(layout)};
    }
    return mark_shares(optimizer, heard);
}

instep_status speeds_assume(instep_optimizer *optimizer, const char *list)
{
    if (means_equal(list)) {
        return INSTEP_OK;
    }
    hearing heard = {0};
    const instep_status status = assume(optimizer, list, &heard);
    hearing_close(&heard);
    return status;
}
