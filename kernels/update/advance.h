// What is worked out for a whole tensor before a pass, around its rule's own statements:
//
//   if (advance_open(&rows, &range, count, &scope)) {
//       rule_per_tensor(pass, &scope);
//       advance_close(&rows, count, &scope);
//   }
#ifndef UPDATE_ADVANCE_H
#define UPDATE_ADVANCE_H

#include "update/norm.h"
#include "update/scope.h"

// Copies of one tensor's rows of the tables. They are all fetched before anything is stored, so
// that the trips to memory overlap. The caller stores `record` back.
typedef struct tensor_rows {
    segment part;
    verdict decided;
    u64 gradients; // How many ranks have one.
    progress record;
    GLOBAL u64 *norms;
    GLOBAL coefficients *constants;
    double max_grad_value;
    double options[MAX_OPTIONS];
} tensor_rows;

FUNCTION void fetch_settings(GLOBAL const step_settings *settings, tensor_rows *rows)
{
    rows->max_grad_value = settings->max_grad_value;
    UNROLLED
    for (int i = 0; i < MAX_OPTIONS; i++) {
        rows->options[i] =
            ((GLOBAL const double *)(settings + 1))[(i64)rows->part.group * MAX_OPTIONS + i];
    }
}

FUNCTION void put_value(GLOBAL coefficients *constants, int index, double value)
{
    constants->narrow[index] = (float)value;
    constants->wide[index] = value;
}

FUNCTION void begin_step(tensor_rows *rows, const launch_range *range)
{
    const u64 formats = range->plan.formats;
    const double *options = rows->options;
    progress *record = &rows->record;
    GLOBAL coefficients *constants = rows->constants;
    record->is_fresh = !record->has_stepped;
    record->has_stepped = true;
    constants->noise_key = noise_key(rows->part.seed, ++record->steps);
    put_value(constants, VALUE_GRADIENT_FACTOR, rows->decided.gradient_factor);
    put_value(constants, VALUE_GRADIENT_LIMIT, rows->max_grad_value);
    if (format_in(formats, ARRAY_SLOW) != ABSENT) {
        // If it was turned off, the slow weights keep up, to be ready when it is turned on again.
        const double period = options[OPTION_LOOKAHEAD_STEPS];
        constants->looks_back = (double)++record->fast_steps >= period;
        record->fast_steps = constants->looks_back ? 0 : record->fast_steps;
        put_value(constants, VALUE_LOOKAHEAD_LAG,
                  period > 0 ? 1 - options[OPTION_LOOKAHEAD_ALPHA] : 0);
    }
    if (format_in(formats, ARRAY_AVERAGE) != ABSENT) {
        record->is_averaging = options[OPTION_EMA_DECAY] > 0;
        put_value(constants, VALUE_AVERAGE_GAIN,
                  record->averaged_steps > 0 ? 1 - options[OPTION_EMA_DECAY] : 1);
        // It starts with its first ema_decay, however long the array has been held.
        record->averaged_steps += record->averaged_steps > 0 || record->is_averaging;
    }
}

// For the passes that are not the rule's own. Returns whether the tensor takes part.
FUNCTION bool begin_other_pass(tensor_rows *rows, const launch_range *range)
{
    progress *record = &rows->record;
    if (range->plan.pass == PASS_REMEMBER) {
        const bool is_new = !record->is_remembered;
        record->is_remembered = true;
        record->fast_steps = is_new ? 0 : record->fast_steps;
        return is_new;
    }
    if (range->plan.pass == PASS_PERTURB) {
        rows->constants->noise_key = noise_key(rows->part.seed, -1 - record->steps);
        const double rho = rows->options[OPTION_SAM_RHO];
        put_value(rows->constants, VALUE_GRADIENT_FACTOR,
                  rows->decided.gradient_factor * rho / (rows->decided.gradient_norm + 1e-12));
        return rows->decided.applies && rows->gradients > 0 && rho > 0;
    }
    // Whatever a rule's evaluation rests on is out of date until it has seen the weights.
    return range->plan.pass == PASS_AVERAGE ? record->is_averaging : record->has_stepped;
}

// Also empties the bins for the next pass.
FUNCTION double collect_norm(GLOBAL u64 *bins)
{
    double squares = 0;
    for (int bin = TALLY_BINS - 1; bin >= 0; bin--) {
        squares = add_bin(squares, bin, bins[bin]);
    }
    for (int bin = 0; bin < TALLY_BINS; bin++) {
        bins[bin] = 0;
    }
    return square_root(squares);
}

// range->plan.norms is how many the pass before has taken. `count` is of the rule's values.
FUNCTION bool advance_open(tensor_rows *rows, const launch_range *range, int count,
                           tensor_scope *scope)
{
    GLOBAL coefficients *constants = rows->constants;
    const bool is_first = range->plan.pass == 0;
    if (range->plan.pass >= MAX_PASSES) {
        constants->active = begin_other_pass(rows, range);
        return false;
    }
    if (is_first) {
        constants->active = rows->decided.applies && rows->gradients > 0;
    }
    if (!constants->active) {
        return false;
    }
    if (is_first) {
        begin_step(rows, range);
    }
    scope->step = (double)rows->record.steps;
    scope->fresh = rows->record.is_fresh;
    scope->elements = (double)rows->part.elements;
    scope->dims = rows->part.dims;
    scope->rows = (double)rows->part.rows;
    scope->columns = (double)rows->part.columns;
    scope->epsilon = format_in(range->plan.formats, ARRAY_WEIGHTS) == FP64 ? 0x1p-52 : 0x1p-23;
    for (u32 i = 0; i < MAX_NORMS; i++) {
        scope->norms[i] = i < range->plan.norms
                              ? collect_norm(rows->norms + norm_bins(rows->part.norm_slot, i))
                              : 0;
    }
    for (int i = 0; i < MAX_CARRIED; i++) {
        scope->carried[i] = rows->record.carried[i];
    }
    for (int i = 0; i < count; i++) {
        const double option = i < MAX_RULE_OPTIONS ? rows->options[i] : 0;
        scope->values[i] = is_first ? option : constants->wide[VALUE_RULE + i];
    }
    return true;
}

FUNCTION void advance_close(tensor_rows *rows, int count, const tensor_scope *scope)
{
    for (int i = 0; i < MAX_CARRIED; i++) {
        rows->record.carried[i] = scope->carried[i];
    }
    for (int i = 0; i < count; i++) {
        put_value(rows->constants, VALUE_RULE + i, scope->values[i]);
    }
}

#endif
