// map.wgsl's copies between floats and integers, and to or from fp64. They are done in integers, so
// they round once, and alike on every device.
#include "fp64.wgsl"

fn negated_if(sign_bit: u32, whole: int64) -> int64 {
    return select(whole, int64_subtract(int64(), whole), sign_bit != 0);
}

// To R, a float.
fn round_to_float(sign_bit: u32, size: unpacked, is_nan: bool) -> int64 {
    let fraction_bits = select(select(select(52u, 23u, R == FP32), 10u, R == FP16), 7u, R == BF16);
    let bias = select(select(127, 15, R == FP16), EXPONENT_BIAS, R == FP64);
    let nan = int64_shift_left(int64_of(u32(4 * bias + 3)), fraction_bits - 1);
    let sign = int64_shift_left(int64_of(sign_bit >> 31), 8 * type_size(R) - 1);
    return select(round_to(fraction_bits, bias, size) | sign, nan, is_nan);
}

// To R, an integer. It cuts toward zero and saturates.
fn cut_to_integer(value: fp64) -> int64 {
    let digits = 8 * type_size(R) - u32(R != UINT8);
    let sign_bit = fp64_sign(value);
    if fp64_is_nan(value) || (R == UINT8 && sign_bit != 0) {
        return int64();
    }
    let most = int64_subtract(int64_shift_left(int64_of(1), digits), int64_of(u32(sign_bit == 0)));
    let fits = fp64_exponent(value) < i32(digits);
    return negated_if(sign_bit, select(most, fp64_to_int64(value), fits));
}

fn convert(bits: int64) -> int64 {
    if !is_float(A) {
        let whole = widen_integer(A, bits);
        let sign_bit = whole.y & SIGN_BIT;
        return round_to_float(sign_bit, unpacked(negated_if(sign_bit, whole), 0), false);
    }
    let value = select(fp64_of_float(bitcast<u32>(decode_float(A, bits))), bits, A == FP64);
    if is_float(R) {
        return round_to_float(fp64_sign(value), unpack(value), fp64_is_nan(value));
    }
    return cut_to_integer(value);
}

fn apply(a: int64, b: int64, c: int64) -> results {
    return results(convert(a), int64());
}
