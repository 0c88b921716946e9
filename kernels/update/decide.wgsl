// Turns the tally into the step's verdict: the twin of decide.cl and decide.h, which give the
// reasons. One group, with a thread for each bin.
#include "parameters.wgsl"
#include "update/bins.wgsl"

@group(0) @binding(0) var<storage, read_write> tally: array<int64>;
@group(0) @binding(1) var<storage, read> settings: array<vec2u>;
@group(0) @binding(2) var<storage, read_write> scaler: array<u32>;
@group(0) @binding(3) var<storage, read_write> decided: array<u32>;

const NORM_GUARD = fp64(0xa0b5ed8d, 0x3eb0c6f7); // 1e-6.

var<workgroup> bins: array<int64, TALLY_BINS>;
// The complement of the first tensor that is marked, so that 0 stands for NO_TENSOR.
var<workgroup> first_marked: atomic<u32>;

fn tally_at(entry: u32) -> u32 {
    return first_byte(0) / 8 + entry;
}

fn setting(field: u32) -> fp64 {
    return settings[first_byte(1) / 8 + field / 2];
}

fn setting_is_on(field: u32) -> bool {
    return setting(field)[field % 2] != 0;
}

fn scaler_at(field: u32) -> u32 {
    return first_byte(2) / 4 + field;
}

fn put_word(field: u32, word: u32) {
    decided[first_byte(3) / 4 + field] = word;
}

fn put(field: u32, value: vec2u) {
    put_word(field, value.x);
    put_word(field + 1, value.y);
}

fn counted(field: u32) -> int64 {
    let at = first_byte(3) / 4 + field;
    return int64(decided[at], decided[at + 1]);
}

fn count(field: u32) {
    put(field, int64_add(counted(field), int64_of(1)));
}

fn collect_bin(bin: u32) -> int64 {
    var total = int64();
    for (var entry = bin; entry < TALLY_COPIES * TALLY_BINS; entry += TALLY_BINS) {
        total = int64_add(total, tally[tally_at(entry)]);
        tally[tally_at(entry)] = int64();
    }
    return total;
}

// All threads share this, as there may be more tensors than one thread has turns of a loop.
fn collect_marks(thread: u32) {
    for (var tensor = thread; tensor < parameter(decide_launch_tensors); tensor += THREADS) {
        let at = tally_at(TALLY_GRADIENTS + tensor);
        if tally[at].y != 0 {
            tally[at].y = 0;
            atomicMax(&first_marked, ~tensor);
        }
    }
}

fn global_norm() -> fp64 {
    var squares = FP64_ZERO;
    for (var bin = TALLY_BINS - 1; bin < TALLY_BINS; bin--) {
        squares = add_bin(squares, bin, bins[bin]);
    }
    return fp64_square_root(squares);
}

fn decide_factors(scale: fp64) {
    let micro_batches = tally[tally_at(TALLY_MICRO_BATCHES)];
    let takes_mean = setting_is_on(step_settings_takes_mean) & !int64_is_zero(micro_batches);
    let parts = select(FP64_ONE, fp64_of_int64(micro_batches), takes_mean);
    let divisor = fp64_multiply(fp64_multiply(parts, setting(step_settings_divisor)), scale);
    var norm = fp64_negate(FP64_ONE);
    if setting_is_on(step_settings_measures_norm) {
        norm = fp64_divide(global_norm(), divisor);
    }
    var clip_factor = FP64_ONE;
    let max_norm = setting(step_settings_max_grad_norm);
    if (parameter(decide_launch_is_probe) == 0) & fp64_less(max_norm, FP64_INFINITY) {
        let ratio = fp64_divide(max_norm, fp64_add(norm, NORM_GUARD));
        clip_factor = select(ratio, FP64_ONE, fp64_less(FP64_ONE, ratio));
    }
    put(verdict_gradient_norm, norm);
    put(verdict_clip_factor, clip_factor);
    put(verdict_gradient_factor, fp64_divide(clip_factor, divisor));
}

fn rescale_loss(scale: fp64, overflowed: bool) {
    let clean_steps = scaler[scaler_at(loss_scaler_clean_steps)] + 1;
    let interval = setting(step_settings_growth_interval);
    if !overflowed & fp64_less(fp64_of_u32(clean_steps), interval) {
        scaler[scaler_at(loss_scaler_clean_steps)] = clean_steps;
        return;
    }
    let min_scale = setting(step_settings_min_scale);
    let least = select(scale, min_scale, fp64_less(min_scale, scale));
    let most = select(fp64_two_to_the(48), scale, fp64_less(fp64_two_to_the(48), scale));
    let factor = select(step_settings_growth_factor, step_settings_backoff_factor, overflowed);
    let wanted = fp64_multiply(scale, setting(factor));
    let capped = select(wanted, most, fp64_less(most, wanted));
    let next = select(capped, least, fp64_less(wanted, least));
    scaler[scaler_at(loss_scaler_scale)] = fp64_to_float(next);
    scaler[scaler_at(loss_scaler_clean_steps)] = 0;
}

fn count_step(scale: fp64, is_finite: bool) {
    let scales = !fp64_is_zero(setting(step_settings_loss_scaling));
    if scales {
        rescale_loss(scale, !is_finite);
    }
    let applies = is_finite | (!scales & fp64_is_zero(setting(step_settings_skip_nonfinite)));
    put_word(verdict_applies, u32(applies));
    if applies {
        count(verdict_steps);
        put(verdict_skips_in_a_row, int64());
        return;
    }
    count(verdict_skipped_steps);
    count(verdict_skips_in_a_row);
    let in_a_row = fp64_of_int64(counted(verdict_skips_in_a_row));
    if fp64_at_most(setting(step_settings_max_skips), in_a_row) {
        put_word(verdict_alarm, ALARM_SKIPS);
    }
    let not_applied = int64_add(counted(verdict_skipped_steps), counted(verdict_mismatched_steps));
    put(verdict_last_skip, int64_add(counted(verdict_steps), not_applied));
    put(verdict_first_not_finite, int64_of_signed(i32(~atomicLoad(&first_marked))));
}

fn ranks_agree() -> bool {
    let announced = tally[tally_at(TALLY_ANNOUNCED)];
    let expected = int64_add(tally[tally_at(TALLY_MICRO_BATCHES)], int64_of(1));
    return all(tally[tally_at(TALLY_FINGERPRINTS)] == setting(step_settings_fingerprints)) &
           (int64_is_zero(announced) | all(announced == expected));
}

@compute @workgroup_size(THREADS)
fn decide(at: invocation) {
    bins[at.thread] = collect_bin(at.thread);
    atomicStore(&first_marked, 0); // Mesa's software driver does not zero it.
    workgroupBarrier();
    let is_finite = int64_is_zero(bins[BIN_NAN] | bins[BIN_INFINITE]);
    if !is_finite {
        collect_marks(at.thread);
    }
    workgroupBarrier();
    if at.thread != 0 {
        return;
    }
    let scale = fp64_of_float(scaler[scaler_at(loss_scaler_scale)]);
    decide_factors(scale);
    put_word(verdict_alarm, ALARM_NONE);
    if !ranks_agree() {
        put_word(verdict_applies, 0);
        count(verdict_mismatched_steps);
        put_word(verdict_alarm, ALARM_MISMATCH);
    } else if parameter(decide_launch_is_probe) != 0 {
        put_word(verdict_applies, u32(is_finite));
    } else {
        count_step(scale, is_finite);
    }
}
