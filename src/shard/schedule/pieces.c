// Each function reads its piece's values in the order of the table at the end.
#include "shard/schedule/pieces.h"

#include "base/arithmetic.h"

static stretch curve(unsigned kind, double from, double to, double length)
{
    return (stretch){
        .curve = kind, .from = from, .to = to, .length = length, .end = INFINITY, .stop = INFINITY};
}

static stretch flat(double factor)
{
    return curve(CURVE_FLAT, factor, factor, 0);
}

static stretch during(stretch part, double begin, double end)
{
    part.begin = begin;
    part.origin = begin;
    part.end = end;
    return part;
}

static double given_or(double value, double otherwise)
{
    return isnan(value) ? otherwise : value;
}

// ---- One curve

static instep_status build_warmup(piece *typed, schedule *into)
{
    typed->length = typed->values[0];
    return schedule_add(into, curve(CURVE_LINE, 0, 1, typed->length), NULL);
}

static instep_status build_constant(piece *typed, schedule *into)
{
    typed->length = given_or(typed->values[1], INFINITY);
    return schedule_add(into, during(flat(typed->values[0]), 0, typed->length), NULL);
}

static instep_status add_geometric(schedule *into, double step_size, double gamma)
{
    stretch part = curve(CURVE_GEOMETRIC, 1, 1, step_size);
    part.gamma = gamma;
    return schedule_add(into, part, NULL);
}

static instep_status build_step(piece *typed, schedule *into)
{
    return add_geometric(into, typed->values[0], typed->values[1]);
}

static instep_status build_exponential(piece *typed, schedule *into)
{
    return add_geometric(into, 1, typed->values[0]);
}

static instep_status build_multi_step(piece *typed, schedule *into)
{
    for (int i = 0; i < typed->milestone_count; i++) {
        TRY(schedule_add(into, during(flat(typed->values[1]), typed->milestones[i], INFINITY),
                         NULL));
    }
    return INSTEP_OK;
}

static instep_status build_linear(piece *typed, schedule *into)
{
    typed->length = typed->values[2];
    return schedule_add(into, curve(CURVE_LINE, typed->values[0], typed->values[1], typed->length),
                        NULL);
}

static instep_status build_polynomial(piece *typed, schedule *into)
{
    typed->length = typed->values[0];
    stretch part = curve(CURVE_POWER, 1, 0, typed->length);
    part.shape = typed->values[1];
    return schedule_add(into, part, NULL);
}

// Down to 0 it is a mere factor, which any other piece can multiply.
static stretch annealing(unsigned kind, double length, double eta_min)
{
    stretch part = curve(kind, 1, eta_min, length);
    part.role = eta_min == 0 ? ROLE_FACTOR : ROLE_FROM_SET;
    return part;
}

static instep_status build_cosine(piece *typed, schedule *into)
{
    typed->length = typed->values[0];
    return schedule_add(into, annealing(CURVE_COSINE, typed->length, typed->values[1]), NULL);
}

static instep_status build_cosine_restarts(piece *typed, schedule *into)
{
    stretch part = annealing(CURVE_RESTARTS, typed->values[0], typed->values[2]);
    part.shape = typed->values[1];
    return schedule_add(into, part, NULL);
}

// ---- Cycles

enum { TRIANGULAR, TRIANGULAR2, EXP_RANGE };
static const char *const cyclic_modes[] = {"triangular", "triangular2", "exp_range", NULL};

static instep_status add_triangles(const piece *typed, double from, double to, schedule *into)
{
    enum { STEP_SIZE_UP = 2, STEP_SIZE_DOWN, MODE, GAMMA };
    const double *values = typed->values;
    const double up = values[STEP_SIZE_UP];
    const bool fades = values[MODE] == EXP_RANGE;
    stretch part = curve(fades ? CURVE_FADING : CURVE_TRIANGLES, from, to,
                         up + given_or(values[STEP_SIZE_DOWN], up));
    part.role = ROLE_VALUE;
    part.shape = up / part.length;
    part.gamma = fades ? values[GAMMA] : values[MODE] == TRIANGULAR2 ? 0.5 : 1;
    return schedule_add(into, part, NULL);
}

static instep_status build_cyclic(piece *typed, schedule *into)
{
    return add_triangles(typed, typed->values[0], typed->values[1], into);
}

static instep_status build_cyclic_momentum(piece *typed, schedule *into)
{
    return add_triangles(typed, typed->values[1], typed->values[0], into);
}

static const char *const anneal_strategies[] = {"cos", "linear", NULL};
static const unsigned anneal_curves[] = {CURVE_COSINE, CURVE_LINE};

// The arguments that both forms of the one cycle start with.
enum { TOTAL_STEPS, PCT_START, ANNEAL_STRATEGY, THREE_PHASE, ONE_CYCLE_LEVELS };

static instep_status add_one_cycle(piece *typed, unsigned role, double start, double turn,
                                   double finish, schedule *into)
{
    const double *values = typed->values;
    typed->length = values[TOTAL_STEPS];
    const bool returns = values[THREE_PHASE] != 0;
    // PyTorch's phases meet at these steps, which need not be whole.
    const double turns_at = values[PCT_START] * typed->length - 1;
    const double meetings[] = {0, turns_at, returns ? 2 * turns_at : turns_at, typed->length - 1};
    const double levels[] = {start, turn, returns ? start : turn, finish};

    const int64_t first = into->count;
    double begin = 0;
    for (int i = 1; i < COUNT_OF(meetings); i++) {
        stretch part = curve(anneal_curves[(int)values[ANNEAL_STRATEGY]], levels[i - 1], levels[i],
                             meetings[i] - meetings[i - 1]);
        part = during(part, begin, fmax(begin, floor(meetings[i]) + 1));
        part.origin = meetings[i - 1];
        part.role = role;
        if (part.end > begin) {
            TRY(schedule_add(into, part, NULL));
        }
        begin = part.end;
    }
    schedule_hold(into, first, typed->length - 1);
    return INSTEP_OK;
}

static instep_status build_one_cycle(piece *typed, schedule *into)
{
    enum { MAX_LR = ONE_CYCLE_LEVELS, DIV_FACTOR, FINAL_DIV_FACTOR };
    const double *values = typed->values;
    const double peak = given_or(values[MAX_LR], 1);
    const double start = peak / values[DIV_FACTOR];
    return add_one_cycle(typed, isnan(values[MAX_LR]) ? ROLE_FACTOR : ROLE_VALUE, start, peak,
                         start / values[FINAL_DIV_FACTOR], into);
}

static instep_status build_one_cycle_momentum(piece *typed, schedule *into)
{
    enum { BASE_MOMENTUM = ONE_CYCLE_LEVELS, MAX_MOMENTUM };
    const double most = typed->values[MAX_MOMENTUM];
    return add_one_cycle(typed, ROLE_VALUE, most, typed->values[BASE_MOMENTUM], most, into);
}

// ---- Warm-up, stable, decay

enum { WSD_LINEAR, WSD_COSINE, WSD_ROOT };
static const char *const wsd_types[] = {"linear", "cosine", "1-sqrt", NULL};
static const unsigned warmup_curves[] = {CURVE_LINE, CURVE_COSINE, CURVE_POWER};
static const unsigned decay_curves[] = {CURVE_POWER, CURVE_COSINE, CURVE_ROOT};

static instep_status build_wsd(piece *typed, schedule *into)
{
    enum { WARMUP, DECAY, TRAINING, STABLE, WARMUP_TYPE, DECAY_TYPE, MIN_RATIO, CYCLES };
    const double *values = typed->values;
    if (isnan(values[TRAINING]) == isnan(values[STABLE])) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "wsd needs either num_training_steps or num_stable_steps, and not both");
    }
    const double ramps = values[WARMUP] + values[DECAY];
    typed->length = given_or(values[TRAINING], ramps + values[STABLE]);
    if (typed->length < ramps) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "num_training_steps is %.0f, but the warm-up and the decay take %.0f",
                    typed->length, ramps);
    }
    const double least = values[MIN_RATIO];
    stretch up = curve(warmup_curves[(int)values[WARMUP_TYPE]], least, 1, values[WARMUP]);
    up.shape = 0.5;
    stretch down = curve(decay_curves[(int)values[DECAY_TYPE]], 1, least, values[DECAY]);
    down.shape = 1;
    down.length /= values[DECAY_TYPE] == WSD_COSINE ? 2 * values[CYCLES] : 1;

    TRY(schedule_add(into, during(up, 0, values[WARMUP]), NULL));
    TRY(schedule_add(into, during(down, typed->length - values[DECAY], typed->length), NULL));
    return schedule_add(into, during(flat(least), typed->length, INFINITY), NULL);
}

// ---- Factors that do not follow from the step

static const char *const plateau_modes[] = {"min", "max", NULL};
static const char *const threshold_modes[] = {"rel", "abs", NULL};

static instep_status build_plateau(piece *typed, schedule *into)
{
    enum { MODE, FACTOR, PATIENCE, THRESHOLD, THRESHOLD_MODE, COOLDOWN, MIN_LR, EPS };
    const double *values = typed->values;
    driver mover = {
        .is_plateau = true,
        .watch.maximizes = values[MODE] != 0,
        .watch.is_absolute = values[THRESHOLD_MODE] != 0,
        .watch.factor = values[FACTOR],
        .watch.patience = values[PATIENCE],
        .watch.threshold = values[THRESHOLD],
        .watch.cooldown = values[COOLDOWN],
        .watch.min_value = values[MIN_LR],
        .watch.eps = values[EPS],
    };
    plateau_start(&mover.watch);
    return schedule_add(into, flat(1), &mover);
}

static instep_status build_layer_decay(piece *typed, schedule *into)
{
    enum { DECAY, NUM_LAYERS, LAYER };
    const double *values = typed->values;
    const double layer = given_or(values[LAYER], into->group);
    if (layer < 0) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "layer_decay needs `layer` where there is no group");
    }
    if (layer >= values[NUM_LAYERS]) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "layer is %.0f%s, which is not below num_layers", layer,
                    isnan(values[LAYER]) ? " (the group's number)" : "");
    }
    return schedule_add(into, flat(portable_power(values[DECAY], values[NUM_LAYERS] - 1 - layer)),
                        NULL);
}

static instep_status build_callback(piece *typed, schedule *into)
{
    return schedule_add(into, flat(1), &(driver){.callback = typed->callback});
}

// ---- The table

// clang-format off
#define REAL(name, initial, range) {name, initial, FORM_REAL, range, NULL}
#define COUNT(name, initial) {name, initial, FORM_WHOLE, NOT_NEGATIVE, NULL}
#define LENGTH(name, initial) {name, initial, FORM_WHOLE, AT_LEAST_ONE, NULL}
#define WORD(name, initial, choices) {name, initial, FORM_WORD, FINITE, choices}
#define OTHER(name, initial, form) {name, initial, form, FINITE, NULL}

#define TRIANGLE_ARGUMENTS \
    LENGTH("step_size_up", 2000), COUNT("step_size_down", OPTIONAL), \
    WORD("mode", TRIANGULAR, cyclic_modes), REAL("gamma", 1, FRACTION)

#define ONE_CYCLE_ARGUMENTS \
    LENGTH("total_steps", REQUIRED), REAL("pct_start", 0.3, FRACTION), \
    WORD("anneal_strategy", 0, anneal_strategies), OTHER("three_phase", 0, FORM_FLAG)

const piece_kind piece_kinds[] = {
    {"warmup", NULL, build_warmup,
     {COUNT("num_warmup_steps", REQUIRED)}},
    {"constant", "ConstantLR", build_constant,
     {REAL("factor", 1, NOT_NEGATIVE), COUNT("total_iters", OPTIONAL)}},
    {"step", "StepLR", build_step,
     {LENGTH("step_size", REQUIRED), REAL("gamma", 0.1, NOT_NEGATIVE)}},
    {"multi_step", "MultiStepLR", build_multi_step,
     {OTHER("milestones", REQUIRED, FORM_MILESTONES), REAL("gamma", 0.1, NOT_NEGATIVE)}},
    {"exponential", "ExponentialLR", build_exponential,
     {REAL("gamma", REQUIRED, NOT_NEGATIVE)}},
    {"linear", "LinearLR", build_linear,
     {REAL("start_factor", 1.0 / 3, NOT_NEGATIVE), REAL("end_factor", 1, NOT_NEGATIVE),
      LENGTH("total_iters", REQUIRED)}},
    {"polynomial", "PolynomialLR", build_polynomial,
     {LENGTH("total_iters", REQUIRED), REAL("power", 1, NOT_NEGATIVE)}},
    {"cosine", "CosineAnnealingLR", build_cosine,
     {LENGTH("T_max", REQUIRED), REAL("eta_min", 0, FINITE)}},
    {"cosine_restarts", "CosineAnnealingWarmRestarts", build_cosine_restarts,
     {LENGTH("T_0", REQUIRED), LENGTH("T_mult", 1), REAL("eta_min", 0, FINITE)}},
    {"cyclic", "CyclicLR", build_cyclic,
     {REAL("base_lr", REQUIRED, FINITE), REAL("max_lr", REQUIRED, FINITE), TRIANGLE_ARGUMENTS}},
    {"cyclic_momentum", NULL, build_cyclic_momentum,
     {REAL("base_momentum", 0.8, FINITE), REAL("max_momentum", 0.9, FINITE), TRIANGLE_ARGUMENTS}},
    {"one_cycle", "OneCycleLR", build_one_cycle,
     {ONE_CYCLE_ARGUMENTS, REAL("max_lr", OPTIONAL, FINITE), REAL("div_factor", 25, POSITIVE),
      REAL("final_div_factor", 1e4, POSITIVE)}},
    {"one_cycle_momentum", NULL, build_one_cycle_momentum,
     {ONE_CYCLE_ARGUMENTS, REAL("base_momentum", 0.85, FINITE),
      REAL("max_momentum", 0.95, FINITE)}},
    {"wsd", "warmup_stable_decay", build_wsd,
     {COUNT("num_warmup_steps", REQUIRED), COUNT("num_decay_steps", REQUIRED),
      COUNT("num_training_steps", OPTIONAL), COUNT("num_stable_steps", OPTIONAL),
      WORD("warmup_type", WSD_LINEAR, wsd_types), WORD("decay_type", WSD_COSINE, wsd_types),
      REAL("min_lr_ratio", 0, FRACTION), REAL("num_cycles", 0.5, POSITIVE)}},
    {"plateau", "ReduceLROnPlateau", build_plateau,
     {WORD("mode", 0, plateau_modes), REAL("factor", 0.1, BELOW_ONE), COUNT("patience", 10),
      REAL("threshold", 1e-4, NOT_NEGATIVE), WORD("threshold_mode", 0, threshold_modes),
      COUNT("cooldown", 0), REAL("min_lr", 0, NOT_NEGATIVE), REAL("eps", 1e-8, NOT_NEGATIVE)}},
    {"layer_decay", NULL, build_layer_decay,
     {REAL("decay", REQUIRED, NOT_NEGATIVE), LENGTH("num_layers", REQUIRED),
      COUNT("layer", OPTIONAL)}},
    {"callback", NULL, build_callback,
     {OTHER("name", REQUIRED, FORM_CALLBACK)}},
    {0},
};
// clang-format on
