// The twins of the functions in noise.h that take 64 bits.
#include "int64.wgsl"

fn noise_mix(bits: int64) -> int64 {
    let once = int64_multiply(bits ^ int64_shift_right(bits, 30), int64(0x1ce4e5b9, 0xbf58476d));
    let twice = int64_multiply(once ^ int64_shift_right(once, 27), int64(0x133111eb, 0x94d049bb));
    return twice ^ int64_shift_right(twice, 31);
}

fn noise_key(seed: int64, steps: int64) -> int64 {
    return noise_mix(int64_add(noise_mix(seed), steps));
}
