// From a norm's bins to its square: the twin of add_bin in norm.h.
#include "fp64.wgsl"
#include "layouts.wgsl"

// A sum of bins is a whole number below 2^600, or not finite. So only its exponent changes.
fn doubled(sum: fp64, times: i32) -> fp64 {
    let moves = fp64_is_finite(sum) & !fp64_is_zero(sum);
    return sum + fp64(0, select(0u, u32(times << 20), moves));
}

// Takes the bins from the last to the first, starting from 0.
fn add_bin(higher_bins: fp64, bin: u32, amount: int64) -> fp64 {
    var sum = doubled(higher_bins, i32(BIN_SPAN));
    if !int64_is_zero(amount) {
        let beyond = select(FP64_INFINITY, FP64_NAN, bin == BIN_NAN);
        sum = fp64_add(sum, select(fp64_of_int64(amount), beyond, bin >= BIN_INFINITE));
    }
    return select(sum, doubled(sum, -150), bin == 0);
}
